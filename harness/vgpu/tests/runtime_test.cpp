#include <cupti.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "../runtime/machine.hpp"
#include "support.hpp"

namespace ranksan::vgpu::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

int* device_int(int value) {
  void* memory = nullptr;
  EXPECT_OK(cudaMalloc(&memory, sizeof value));
  EXPECT_OK(cudaMemcpy(memory, &value, sizeof value, cudaMemcpyHostToDevice));
  return static_cast<int*>(memory);
}

int read(const int* source, cudaStream_t stream) {
  int value = -1;
  EXPECT_OK(cudaMemcpyAsync(&value, source, sizeof value, cudaMemcpyDeviceToHost, stream));
  return value;
}

// Writes down the callbacks that it gets.
class Tool {
 public:
  Tool() {
    EXPECT_OK(cuptiSubscribe(&handle, on_callback, this));
    EXPECT_OK(cuptiEnableDomain(1, handle, CUPTI_CB_DOMAIN_RESOURCE));
  }
  ~Tool() { EXPECT_OK(cuptiUnsubscribe(handle)); }

  CUpti_SubscriberHandle handle = nullptr;
  std::vector<std::string> seen;
  std::atomic<cudaStream_t> synchronizing = nullptr;

 private:
  static void on_callback(void* self, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
    Tool& tool = *static_cast<Tool*>(self);
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
      uint32_t device = 99;
      cuptiGetDeviceId(static_cast<const CUpti_ResourceData*>(data)->context, &device);
      tool.seen.push_back((id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED ? "context " : "stream ") +
                          std::to_string(device));
      return;
    }
    const auto& call = *static_cast<const CUpti_CallbackData*>(data);
    tool.seen.push_back((call.callbackSite == CUPTI_API_ENTER ? "enter " : "exit ") + std::string(call.functionName));
    if (id == CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020) {
      tool.synchronizing = static_cast<const cudaStreamSynchronize_v3020_params*>(call.functionParams)->stream;
    }
  }
};

TEST(VirtualMachine, SelectsVisibleGpusByCudasRules) {
  EXPECT_THAT(select_gpus("2, 0", 4), ElementsAre(2, 0));
  EXPECT_THAT(select_gpus("1,7,2", 4), ElementsAre(1));
  EXPECT_THAT(select_gpus(gpu_uuid_text(3) + "," + gpu_uuid_text(1).substr(0, 8), 4), ElementsAre(3, 1));
  for (const char* nothing : {"", "-1", "1,1", "GPU-0", "none"}) EXPECT_THAT(select_gpus(nothing, 4), IsEmpty());
}

TEST(VirtualMachine, ExplainsABadSetting) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto count_with = [](const char* variable, const char* value) {
    setenv(variable, value, 1);
    int count = 0;
    std::exit(cudaGetDeviceCount(&count));
  };
  const auto no_device = ::testing::ExitedWithCode(cudaErrorNoDevice);
  EXPECT_EXIT(count_with("RANKSAN_VIRTUAL_GPUS", "two"), no_device, "'two', but must be a number from 1 to 64");
  EXPECT_EXIT(count_with("RANKSAN_GPU_MEMORY", "4G"), no_device, "'4G', but must be a positive number of bytes");
}

TEST(VirtualRuntime, OpensAContextOnlyForACallThatNeedsOne) {
  const auto body = [] {
    Tool tool;
    int number = 0;
    cudaDeviceProp properties{};
    EXPECT_OK(cudaGetDeviceCount(&number));
    EXPECT_OK(cudaGetDevice(&number));
    EXPECT_OK(cudaGetDeviceProperties(&properties, 1));
    EXPECT_THAT(tool.seen, IsEmpty());
    EXPECT_OK(cudaSetDevice(2));
    new_stream();
    std::thread([&] { EXPECT_OK(cudaDeviceGetStreamPriorityRange(&number, &number)); }).join();
    EXPECT_THAT(tool.seen, ElementsAre("context 2", "stream 2", "context 0"));
  };
  EXPECT_IN_FRESH_PROCESS(body);
}

TEST(VirtualRuntime, FailsAfterFork) {
  EXPECT_OK(cudaSetDevice(0));
  const pid_t child = fork();
  if (child == 0) _exit(cudaDeviceSynchronize());
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), cudaErrorInitializationError);
}

TEST(VirtualRuntime, AnEventMarksTheWorkBeforeItsRecord) {
  const cudaStream_t first = new_stream(), second = new_stream();
  int* value = device_int(1);
  cudaEvent_t start = nullptr, end = nullptr;
  EXPECT_OK(cudaEventCreate(&start));
  EXPECT_OK(cudaEventCreate(&end));
  EXPECT_OK(cudaEventRecord(start, first));

  Gate gate(first);
  EXPECT_OK(cudaMemsetAsync(value, 0, sizeof(int), first));
  EXPECT_OK(cudaEventRecord(end, first));
  EXPECT_EQ(read(value, second), 1);
  EXPECT_OK(cudaStreamWaitEvent(second, end, 0));
  EXPECT_OK(cudaEventQuery(start));
  EXPECT_EQ(cudaEventQuery(end), cudaErrorNotReady);
  EXPECT_EQ(cudaStreamQuery(second), cudaErrorNotReady);

  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  gate.open();
  EXPECT_EQ(read(value, second), 0);
  float milliseconds = 0;
  EXPECT_OK(cudaEventElapsedTime(&milliseconds, start, end));
  EXPECT_GE(milliseconds, 5);
}

TEST(VirtualRuntime, OnlyABlockingStreamWaitsForTheDefaultStream) {
  const cudaStream_t blocking = new_stream(cudaStreamDefault), independent = new_stream();
  int *value = device_int(1), *copy = device_int(2);
  Gate gate(nullptr);
  EXPECT_OK(cudaMemsetAsync(value, 0, sizeof(int), nullptr));
  EXPECT_OK(cudaMemcpyAsync(copy, value, sizeof(int), cudaMemcpyDeviceToDevice, blocking));
  EXPECT_OK(cudaStreamDestroy(blocking));
  EXPECT_EQ(read(copy, independent), 2);
  gate.open();
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT_EQ(read(copy, independent), 0);
}

TEST(VirtualRuntime, AnUncheckedLaunchFailsTheNextSynchronization) {
  cudaLaunchKernel(&kConfigured, {}, {}, nullptr, 0, nullptr);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorNotSupported);
  EXPECT_THAT(cudaGetErrorString(cudaGetLastError()), HasSubstr("cannot run on virtual GPUs"));
  EXPECT_OK(cudaDeviceSynchronize());
}

TEST(VirtualCupti, HasOneSubscriber) {
  const Tool tool;
  CUpti_SubscriberHandle second = nullptr;
  EXPECT_EQ(cuptiSubscribe(&second, nullptr, nullptr), CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
}

TEST(VirtualCupti, ShowsWhereTheHostIsBlocked) {
  const cudaStream_t stream = new_stream();
  Tool tool;
  EXPECT_OK(cuptiEnableCallback(1, tool.handle, CUPTI_CB_DOMAIN_RUNTIME_API,
                                CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020));
  Gate gate(stream);
  std::thread host([&] { EXPECT_OK(cudaStreamSynchronize(stream)); });
  while (tool.synchronizing != stream) std::this_thread::yield();
  EXPECT_THAT(tool.seen, ElementsAre("enter cudaStreamSynchronize"));
  gate.open();
  host.join();
  EXPECT_THAT(tool.seen, ElementsAre("enter cudaStreamSynchronize", "exit cudaStreamSynchronize"));
}

}  // namespace
}  // namespace ranksan::vgpu::testing
