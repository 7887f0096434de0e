#include "harness/symbols/resolver.hpp"

#include <gmock/gmock.h>

namespace ranksan::symbols {
namespace {

trace::Frame in_package(const std::string& file, const std::string& function = "call") {
  return {.file = "/environment/lib/site-packages/" + file, .line = 1, .function = function};
}

std::vector<bool> are_users(const trace::Stack& stack) {
  std::vector<bool> marks;
  for (const trace::Frame& frame : Resolver().resolve({}, stack)) marks.push_back(frame.user);
  return marks;
}

TEST(Resolver, TakesAFrameworksOutermostFileForTheJobOnlyIfThereIsNoOther) {
  trace::Stack stack = {in_package("torch/distributed/distributed_c10d.py"), in_package("accelerate/state.py"),
                        in_package("accelerate/script.py"), in_package("accelerate/script.py"),
                        in_package("torch/multiprocessing/spawn.py")};
  EXPECT_THAT(are_users(stack), testing::ElementsAre(false, false, true, true, false));
  stack.push_back({.file = "/job/train.py", .line = 1});
  EXPECT_THAT(are_users(stack), testing::ElementsAre(false, false, false, false, false, true));
}

TEST(Resolver, TakesAFileOfPyTorchsForTheJobOnlyIfItIsRunAsAScript) {
  EXPECT_THAT(are_users({in_package("torch/utils/data/_utils/worker.py")}), testing::ElementsAre(false));
  EXPECT_THAT(are_users({in_package("torch/nn/module.py"), in_package("torch/example.py", "<module>")}),
              testing::ElementsAre(false, true));
}

}  // namespace
}  // namespace ranksan::symbols
