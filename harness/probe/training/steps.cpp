#include "harness/probe/training/steps.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <string_view>

#include "harness/probe/runtime/call_site.hpp"
#include "harness/probe/runtime/recorder.hpp"
#include "harness/probe/training/schedule.hpp"
#include "harness/trace/format/hash.hpp"

namespace ranksan::probe {
namespace {

// Facts are kept for the whole run, so those that a loop can repeat have a limit.
constexpr std::uint32_t kMostPasses = 16384;
constexpr int kMostOrigins = 256;

std::atomic<std::uint32_t> forwards, backwards, passes, feeding_pass, batches_fetched, trained_pass, trained_passes;
std::atomic<trace::SiteId> backward_site;
std::atomic<int> origins;
thread_local SpanId own_backward = 0, own_fetch = 0, own_update = 0;

bool is_autograd_thread() {
  thread_local const bool answer = [] {
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    return std::string_view(name.data()).starts_with("pt_autograd");
  }();
  return answer;
}

void enter(Traffic::Phase phase) {
  with_traffic([&](Traffic& traffic) { traffic.enter(phase); });
}

}  // namespace

trace::Progress progress() { return {forwards, backwards, feeding_pass, batches_fetched}; }

void reset_progress() {
  for (auto* count : {&forwards, &backwards, &feeding_pass, &batches_fetched, &trained_pass, &trained_passes})
    *count = 0;
  origins = 0;
  reset_schedule();
  with_traffic([](Traffic& traffic) { traffic = {}; });
}

SpanId begin_span(trace::SpanKind kind, trace::SiteId site, std::uint64_t subject, trace::Nanos timeout,
                  std::uint64_t amount) {
  if (kind == trace::SpanKind::kForward) {
    ++forwards;
    enter(Traffic::Phase::kForward);
  } else if (kind == trace::SpanKind::kBackward) {
    ++backwards;
    enter(Traffic::Phase::kBackward);
  } else if (kind == trace::SpanKind::kEvaluation) {
    enter(Traffic::Phase::kBetweenSteps);
  }
  trace::Activity activity{.type = trace::ActivityType::kSpanBegan,
                           .span = kind,
                           .site = site,
                           .sequence = subject,
                           .history = amount,
                           .progress = progress()};
  if (timeout != 0) trace::set_timeout(activity.signature, timeout);
  const SpanId span = record(activity);
  if (kind == trace::SpanKind::kFetch && own_fetch == 0) own_fetch = span;
  if (kind == trace::SpanKind::kOptimizer && own_update == 0) own_update = span;
  if (kind == trace::SpanKind::kBackward) {
    own_backward = span;
    backward_site = site;
    const std::uint32_t pass = activity.progress.pass;
    if (trained_pass.exchange(pass) != pass && pass != 0 && ++trained_passes <= kMostPasses) {
      record(trace::PassTrained{pass, activity.progress});
    }
  }
  return span;
}

void end_span(SpanId span) {
  if (span == 0) return;
  if (span == own_fetch) own_fetch = 0;
  if (span == own_update) own_update = 0;
  if (span == own_backward) {
    own_backward = 0;
    backward_site = 0;
    enter(Traffic::Phase::kAfterBackward);
  }
  trace::Activity activity{.type = trace::ActivityType::kSpanEnded, .id = span};
  record(activity);
}

bool in_backward() { return own_backward != 0 || is_autograd_thread(); }

bool in_fetch() { return own_fetch != 0; }

bool in_update() { return own_update != 0; }

bool on_side_thread() {
  // A forked rank's only thread is its main one, and has not asked before.
  thread_local const bool answer = gettid() != getpid() && !is_autograd_thread();
  return answer;
}

trace::SiteId site_of_backward_elsewhere() { return is_autograd_thread() ? backward_site.load() : 0; }

std::uint32_t begin_pass(trace::Pass pass) {
  pass.id = ++passes;
  pass.site = current_site();
  pass.progress = progress();
  if (pass.id <= kMostPasses) record(pass);
  return pass.id;
}

void record_order(std::uint32_t pass, std::span<const std::int64_t> indices) {
  if (pass > kMostPasses) return;
  record(trace::PassOrder{pass, trace::hash_bytes(indices.data(), indices.size_bytes()),
                          static_cast<int>(indices.size()), std::ranges::is_sorted(indices)});
}

SpanId begin_fetch(std::uint32_t pass, std::uint32_t batch) {
  feeding_pass = pass;
  batches_fetched = batch;
  return begin_span(trace::SpanKind::kFetch, current_site(), pass);
}

void record_exhausted(std::uint32_t pass, std::uint32_t batches) {
  // A pass that no backward began on was validation, and does not feed the steps that follow it.
  // A framework that fetches ahead can exhaust a very short pass before its first backward.
  constexpr std::uint32_t kMostPrefetched = 2;
  if (std::uint32_t feeding = pass; trained_pass != pass && batches > kMostPrefetched) {
    feeding_pass.compare_exchange_strong(feeding, 0);
  }
  if (pass <= kMostPasses) record(trace::PassExhausted{pass, batches, progress()});
}

void record_origin(const char* what, bool after_model) {
  if (std::string_view(what) == trace::Origin::kState) look_closely(backwards + 1);
  if (++origins <= kMostOrigins) record(trace::Origin{what, current_site(), progress(), after_model});
}

}  // namespace ranksan::probe
