#include "harness/cli/attach_command.hpp"

#include "harness/attach/attach.hpp"

namespace ranksan::cli {

int attach(const Arguments& arguments, const AttachRequest& request) {
  const std::chrono::duration<double> span(request.seconds);
  return present(attach::examine(request.pid, span, arguments.watch.policy), arguments);
}

}  // namespace ranksan::cli
