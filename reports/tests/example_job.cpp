#include <array>

#include "reports/tests/examples.hpp"

namespace ranksan::reports::examples {

using trace::Nanos;
using trace::Op;
using trace::SpanKind;

namespace {

constexpr std::array kSource = {"def main():",
                                "    dist.init_process_group(\"nccl\")",
                                "    model = DistributedDataParallel(Net().cuda())",
                                "    loader = DataLoader(shard(dataset), batch_size=32)",
                                "    for inputs, targets in loader:",
                                "        loss = criterion(model(inputs), targets)",
                                "        loss.backward()",
                                "        optimizer.step()",
                                "    dist.barrier()",
                                "",
                                "main()"};
// A site is the number of its line.
enum Site : trace::SiteId { kFetch = 5, kForward, kBackward, kUpdate, kBarrier };

struct Rank {
  trace::Process& process;
  Nanos time = 0;
  trace::Progress progress;
  std::uint64_t last_id = 0;

  /// A length of zero leaves it unfinished.
  void span(SpanKind kind, trace::SiteId site, Nanos length, std::uint64_t subject = 0) {
    process.spans.push_back({++last_id, kind, subject, site, progress, time, length == 0 ? 0 : time + length});
    process.progress = progress;
  }

  void work(SpanKind kind, trace::SiteId site, Nanos length) {
    span(kind, site, length);
    time += length;
  }

  void issue(Op op, trace::SiteId site, Nanos ended) {
    const trace::Signature reduction{.op = op, .dtype = 6, .reduction = 0, .elements = 161};
    process.collectives.push_back({.id = ++last_id,
                                   .sequence = process.collectives.size(),
                                   .signature = op == Op::kBarrier ? trace::Signature{} : reduction,
                                   .site = site,
                                   .progress = progress,
                                   .issued = time,
                                   .ended = ended});
  }

  /// `reduced` is when the gradients are, or zero if they never will be.
  void step(Nanos fetch, Nanos reduced) {
    work(SpanKind::kFetch, kFetch, fetch);
    ++progress.forwards;
    work(SpanKind::kForward, kForward, 5 * kMillisecond);
    ++progress.backwards;
    span(SpanKind::kBackward, kBackward, reduced == 0 ? 0 : reduced - time);
    for (int bucket = 0; bucket < 2; ++bucket) {
      time += 3 * kMillisecond;
      issue(Op::kAllReduce, kBackward, reduced);
    }
    span(SpanKind::kWait, kBackward, reduced == 0 ? 0 : reduced - time, last_id);
    if (reduced == 0) return;
    time = reduced;
    work(SpanKind::kOptimizer, kUpdate, 2 * kMillisecond);
  }
};

}  // namespace

trace::Frame frame_at(int line) {
  return {.file = std::string(kDirectory) + "/train.py",
          .line = line,
          .function = line < std::ssize(kSource) ? "main" : "<module>",
          .user = true,
          .excerpt_line = 1,
          .excerpt = {kSource.begin(), kSource.end()}};
}

trace::Stack stack_at(int line) {
  const std::string torch = "/venv/lib/python3.11/site-packages/torch/";
  return {{torch + "autograd/graph.py", 865, "_engine_run_backward"},
          {torch + "autograd/__init__.py", 364, "backward"},
          {torch + "_tensor.py", 630, "backward"},
          frame_at(line),
          frame_at(kSource.size())};
}

std::shared_ptr<trace::Job> job_of(const Training& training) {
  const auto text_or = [&](const std::string& usual) { return training.text.empty() ? usual : training.text; };
  auto job = std::make_shared<trace::Job>();
  job->launch = {.time = trace::kSecond, .command = {"torchrun", text_or("train.py")}, .directory = kDirectory};
  for (const trace::SiteId site : {kFetch, kForward, kBackward, kUpdate, kBarrier}) {
    job->resolved_sites[site] = stack_at(static_cast<int>(site));
    if (!training.text.empty()) job->resolved_sites[site] = {{.file = training.text, .line = 1, .user = true}};
  }

  const Nanos start = 2 * trace::kSecond;
  const Nanos period = 17 * kMillisecond + (training.slow_rank == trace::kNoRank ? 0 : training.delay);
  for (int number = 0; number < training.ranks; ++number) {
    Rank rank{job->processes.emplace_back(), start};
    rank.process.start = {.time = start, .pid = 100 + number, .host = "host", .torch_version = text_or("2.11.0")};
    rank.process.join = {number, training.ranks, "rendezvous"};
    rank.process.groups[0] = {.name = text_or("0"), .size = training.ranks};
    const Nanos fetch = 2 * kMillisecond + (number == training.slow_rank ? training.delay : 0);
    for (int step = 1; step <= training.steps; ++step) rank.step(fetch, start + step * period - 2 * kMillisecond);
    if (training.hangs && number == training.ranks - 1) {
      rank.issue(Op::kBarrier, kBarrier, 0);
    } else if (training.hangs) {
      rank.step(fetch, 0);
    }
  }
  job->time = start + training.steps * period + trace::kSecond;
  job->end = {training.hangs ? trace::End::kStopped : trace::End::kExited, job->time, training.hangs ? 137 : 0};
  return job;
}

}  // namespace ranksan::reports::examples
