#include "harness/probe/completion.hpp"

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "harness/probe/call_site.hpp"
#include "harness/probe/completion_nccl.hpp"
#include "harness/probe/groups.hpp"
#include "harness/probe/recorder.hpp"
#include "harness/probe/steps.hpp"

namespace ranksan::probe {
namespace {

using c10d::Work;

/// Shows when the host waits for a Gloo collective. A send or a receive has no other sign of completion.
class WatchedWork final : public Work {
 public:
  WatchedWork(c10::intrusive_ptr<Work> work, std::uint64_t collective, bool ends_with_wait)
      : Work(-1, work->retrieveOpType()),
        work_(std::move(work)),
        collective_(collective),
        ends_with_wait_(ends_with_wait) {}

  bool wait(std::chrono::milliseconds timeout) override {
    const SpanId span = guarded([&] { return begin_span(trace::SpanKind::kWait, current_site(), collective_); });
    const auto finish = [&](bool failed) {
      guarded([&] {
        if (ends_with_wait_) end_collective(collective_, failed);
        end_span(span);
      });
    };
    try {
      const bool completed = work_->wait(timeout);
      Work::synchronize();  // c10d's registry of unwaited work knows this object, not the one inside.
      finish(false);
      return completed;
    } catch (...) {
      finish(true);
      throw;
    }
  }

  bool isCompleted() override { return work_->isCompleted(); }
  bool isSuccess() const override { return work_->isSuccess(); }
  std::exception_ptr exception() const override { return work_->exception(); }
  int sourceRank() const override { return work_->sourceRank(); }
  std::vector<at::Tensor> result() override { return work_->result(); }
  void synchronize() override { work_->synchronize(); }
  void blockCurrentStream() override { work_->blockCurrentStream(); }
  void abort() override { work_->abort(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return work_->getFuture(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override { return work_->getFutureResult(); }
  float getDuration() const override { return work_->getDuration(); }
  uint64_t getSequencenumber() const override { return work_->getSequencenumber(); }

 private:
  c10::intrusive_ptr<Work> work_;
  std::uint64_t collective_;
  bool ends_with_wait_;
};

bool watch_future(Work& work, std::uint64_t collective) {
  c10::intrusive_ptr<c10::ivalue::Future> future;
  try {
    future = work.getFuture();
  } catch (const c10::Error&) {
    return false;  // A back end need not offer one.
  }
  if (!future) return false;
  future->addCallback(
      [collective](c10::ivalue::Future& done) { guarded([&] { end_collective(collective, done.hasError()); }); });
  return true;
}

}  // namespace

void watch_completion(const trace::Activity& collective, c10::IValue* result) {
  const c10::intrusive_ptr<Work> work =
      result != nullptr && result->isObject()
          ? c10::static_intrusive_pointer_cast<Work>(result->toObjectRef().getSlot(0).toCapsule())
          : nullptr;
  if (collective.signature.nccl) return watch_nccl(collective, work.get());
  if (!work) return end_collective(collective.id, false);

  const bool has_future = !trace::is_point_to_point(collective.signature.op) && watch_future(*work, collective.id);
  if (has_future && (collective.flags & trace::kBlocking) != 0) return;
  result->toObjectRef().setSlot(
      0, c10::IValue::make_capsule(c10::make_intrusive<WatchedWork>(work, collective.id, !has_future)));
}

}  // namespace ranksan::probe
