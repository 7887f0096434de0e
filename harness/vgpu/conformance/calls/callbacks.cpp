// The order and content of the CUPTI callbacks that the probe subscribes to.
#include <cupti.h>

#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "hold.hpp"

namespace ranksan::conformance {
namespace {

constexpr CUpti_CallbackId kCalls[] = {CUPTI_RUNTIME_TRACE_CBID_cudaSetDevice_v3020,
                                       CUPTI_RUNTIME_TRACE_CBID_cudaEventRecord_v3020,
                                       CUPTI_RUNTIME_TRACE_CBID_cudaEventRecordWithFlags_v11010,
                                       CUPTI_RUNTIME_TRACE_CBID_cudaStreamWaitEvent_v3020,
                                       CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020,
                                       CUPTI_RUNTIME_TRACE_CBID_cudaEventSynchronize_v3020,
                                       CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020,
                                       CUPTI_RUNTIME_TRACE_CBID_cudaMemcpy_v3020,
                                       CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020,
                                       CUPTI_RUNTIME_TRACE_CBID_cudaFree_v3020,
                                       CUPTI_RUNTIME_TRACE_CBID_cudaFreeHost_v3020};

// Writes down the callbacks on the thread that made it: only there can the probe find the user's line.
class Tool {
 public:
  Tool() {
    must(cuptiSubscribe(&handle, on_callback, this));
    for (const auto call : kCalls) must(cuptiEnableCallback(1, handle, CUPTI_CB_DOMAIN_RUNTIME_API, call));
    must(cuptiEnableCallback(1, handle, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED));
    must(cuptiEnableCallback(1, handle, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_STREAM_CREATED));
  }
  Tool(const Tool&) = delete;
  ~Tool() {
    if (handle) cuptiUnsubscribe(handle);
  }

  // The calls and contexts since it was last asked.
  std::string take() {
    const std::lock_guard lock(mutex_);
    return seen_.empty() ? "nothing" : std::exchange(seen_, "");
  }

  std::string during(const std::function<void()>& call) {
    take();
    call();
    return take();
  }

  CUpti_SubscriberHandle handle = nullptr;
  std::function<void(const CUpti_CallbackData&)> on_call = [](const auto&) {};
  std::vector<CUstream> streams;
  int on_other_threads = 0;

 private:
  static void CUPTIAPI on_callback(void* self, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
    Tool& tool = *static_cast<Tool*>(self);
    const std::lock_guard lock(tool.mutex_);
    if (std::this_thread::get_id() != tool.thread_) {
      ++tool.on_other_threads;
    } else if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
      const auto& call = *static_cast<const CUpti_CallbackData*>(data);
      tool.note((call.callbackSite == CUPTI_API_ENTER ? "enter " : "exit ") + std::string(call.functionName));
      tool.on_call(call);
    } else if (id == CUPTI_CBID_RESOURCE_STREAM_CREATED) {
      tool.streams.push_back(static_cast<const CUpti_ResourceData*>(data)->resourceHandle.stream);
    } else {
      uint32_t device = 0;
      const CUptiResult result = cuptiGetDeviceId(static_cast<const CUpti_ResourceData*>(data)->context, &device);
      tool.note("context on " + (result == CUPTI_SUCCESS ? std::to_string(device) : text(result)));
    }
  }

  void note(const std::string& what) { seen_ += (seen_.empty() ? "" : ", ") + what; }

  const std::thread::id thread_ = std::this_thread::get_id();
  std::mutex mutex_;
  std::string seen_;
};

std::string alone(const std::string& function) { return "enter " + function + ", exit " + function; }

const Program kArguments("cupti/arguments", 0, [] {
  const char* words = nullptr;
  const auto ignore = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {};
  const CUptiResult invalid = CUPTI_ERROR_INVALID_PARAMETER;
  defined("cuptiUnsubscribe(NULL)", cuptiUnsubscribe(nullptr), invalid, source::kCupti);
  defined("cuptiGetVersion(NULL)", cuptiGetVersion(nullptr), invalid, source::kCupti);
  defined("cuptiGetDeviceId(NULL, NULL)", cuptiGetDeviceId(nullptr, nullptr), invalid, source::kCupti);
  undefined("cuptiSubscribe(NULL)", cuptiSubscribe(nullptr, ignore, nullptr));
  must(cuptiGetResultString(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, &words));
  defined("a result's text", words, "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED", source::kLibraries);
  defined("the text of no result", cuptiGetResultString(static_cast<CUptiResult>(5555), &words), invalid,
          source::kCupti);
});

const Program kSubscribers("cupti/subscribers", 1, [] {
  const auto synchronize = [] { must(cudaDeviceSynchronize()); };
  const auto ignore = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {};
  CUpti_SubscriberHandle second = nullptr;
  Tool first;
  defined("subscribing opens a context", has_context(0), false, source::kProbe);
  defined("a second subscriber", cuptiSubscribe(&second, ignore, nullptr),
          CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, source::kCupti);
  synchronize();
  must(cuptiEnableCallback(0, first.handle, CUPTI_CB_DOMAIN_RUNTIME_API,
                           CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020));
  defined("a disabled callback", first.during(synchronize), "nothing", source::kCupti);
  must(cuptiUnsubscribe(std::exchange(first.handle, nullptr)));
  defined("after unsubscribing", first.during([] { must(cudaSetDevice(0)); }), "nothing", source::kCupti);
  defined("the next subscriber", Tool().during(synchronize), alone("cudaDeviceSynchronize"), source::kCupti);
});

const Program kResources("cupti/resources", 1, [] {
  Tool tool;
  std::string contexts;
  tool.on_call = [&](const CUpti_CallbackData& call) { contexts += call.context ? "[set]" : "[null]"; };
  defined("the first cudaSetDevice", tool.during([] { must(cudaSetDevice(0)); }),
          "enter cudaSetDevice, context on 0, exit cudaSetDevice", source::kCupti);
  defined("its context at entry and exit", contexts, "[null][set]", source::kCupti);
  undefined("streams that come with a context", static_cast<int>(tool.streams.size()));
  defined("the second cudaSetDevice", tool.during([] { must(cudaSetDevice(0)); }), alone("cudaSetDevice"),
          source::kCupti);
  tool.streams.clear();
  const cudaStream_t stream = new_stream();
  defined("a new stream is announced", !tool.streams.empty(), true, source::kCupti);
  undefined("by the handle that its maker gets", tool.streams == std::vector{stream});
});

const Program kSecondGpu("cupti/second-gpu", 2, [] {
  defined("cudaSetDevice(1)", Tool().during([] { must(cudaSetDevice(1)); }),
          "enter cudaSetDevice, context on 1, exit cudaSetDevice", source::kCupti);
});

// Whether `check` holds for the parameters at both of a call's callbacks.
template <class Parameters, class Check>
void expect_parameters(Tool& tool, const std::string& name, const std::function<cudaError_t()>& call, Check check) {
  int right = 0;
  tool.on_call = [&](const auto& data) { right += check(*static_cast<const Parameters*>(data.functionParams)); };
  defined(name, tool.during([&] { must(call()); }), alone(name), source::kCupti);
  defined(name + " shows its parameters", right == 2, true, source::kCupti);
  tool.on_call = [](const auto&) {};
}

const Program kContent("cupti/content", 1, [] {
  const cudaStream_t first = new_stream(), second = new_stream();
  const cudaEvent_t event = new_event();
  int *device = device_ints(1), host = 0;
  Tool tool;
  const auto on_first = [&](const auto& given) { return given.event == event && given.stream == first; };
  expect_parameters<cudaEventRecord_v3020_params>(
      tool, "cudaEventRecord", [&] { return cudaEventRecord(event, first); }, on_first);
  expect_parameters<cudaEventRecordWithFlags_v11010_params>(
      tool, "cudaEventRecordWithFlags", [&] { return cudaEventRecordWithFlags(event, first, 0); }, on_first);
  expect_parameters<cudaStreamWaitEvent_v3020_params>(
      tool, "cudaStreamWaitEvent", [&] { return cudaStreamWaitEvent(second, event, 0); },
      [&](const auto& given) { return given.event == event && given.stream == second; });
  expect_parameters<cudaMemcpyAsync_v3020_params>(
      tool, "cudaMemcpyAsync", [&] { return cudaMemcpyAsync(&host, device, 4, cudaMemcpyDeviceToHost, nullptr); },
      [&](const auto& given) { return given.kind == cudaMemcpyDeviceToHost && given.stream == nullptr; });

  tool.on_call = [](const CUpti_CallbackData& call) {
    if (call.callbackSite == CUPTI_API_ENTER) {
      *call.correlationData = call.correlationId;
      return;
    }
    defined("the entry's data and id reach the exit", *call.correlationData == call.correlationId, true,
            source::kCupti);
    defined("the exit shows a failure",
            *static_cast<const cudaError_t*>(call.functionReturnValue) == cudaErrorInvalidDevice, true, source::kCupti);
  };
  cudaSetDevice(-1);
});

// A hang is a call that never returns, so its entry must be all that the probe needs.
const Program kBlocked("cupti/blocked", 1, [] {
  const cudaEvent_t event = new_event();
  int *device = device_ints(1), *pinned = pinned_ints(1);
  Tool tool;
  const auto expect = [&](const std::string& name, const std::function<cudaError_t()>& call) {
    Gate gate(nullptr);
    must(cudaEventRecord(event, nullptr));
    std::counting_semaphore<> entered(0);
    tool.on_call = [&](const auto&) { entered.release(); };
    const auto open_once_entered = [&] {
      defined(name + " is entered while the stream is busy", entered.try_acquire_for(kAtLength), true, source::kCupti);
      gate.open();
    };
    defined(name, tool.during([&] { waits_for(open_once_entered, kBriefly, [&] { must(call()); }); }), alone(name),
            source::kCupti);
    tool.on_call = [](const auto&) {};
  };
  expect("cudaStreamSynchronize", [] { return cudaStreamSynchronize(nullptr); });
  expect("cudaEventSynchronize", [&] { return cudaEventSynchronize(event); });
  expect("cudaDeviceSynchronize", cudaDeviceSynchronize);
  expect("cudaMemcpy", [&] { return cudaMemcpy(pinned, device, 4, cudaMemcpyDeviceToHost); });
  expect("cudaFree", [&] { return cudaFree(device); });
  expect("cudaFreeHost", [&] { return cudaFreeHost(pinned); });

  int* value = device_ints(1);
  const auto flood = [&] {
    for (int count = 0; count < 10'000; ++count) must(cudaMemsetAsync(value, 0, sizeof(int), nullptr));
  };
  Gate gate(nullptr);
  bool waited = false;
  undefined("filling a busy stream", tool.during([&] { waited = waits_for([&] { gate.open(); }, kBriefly, flood); }));
  undefined("filling a busy stream waits", waited);
});

// NCCL has a CUDA runtime of its own inside, whose calls CUPTI reports like the job's.
const Program kInsideNccl("cupti/inside-nccl", 1, [] {
  const cudaStream_t stream = new_stream();
  int* values = device_ints(2);
  ncclComm_t comm = nullptr;
  Tool tool;
  must(ncclCommInitAll(&comm, 1, nullptr));
  undefined("ncclAllReduce",
            tool.during([&] { must(ncclAllReduce(values, values + 1, 1, ncclInt, ncclSum, comm, stream)); }));
  undefined("ncclCommDestroy", tool.during([&] { must(ncclCommDestroy(comm)); }));
  undefined("callbacks on NCCL's own threads", tool.on_other_threads);
});

}  // namespace
}  // namespace ranksan::conformance
