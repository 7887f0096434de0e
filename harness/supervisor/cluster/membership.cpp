#include "harness/supervisor/cluster/membership.hpp"

#include <fmt/format.h>

#include <condition_variable>
#include <random>

#include "harness/supervisor/cluster/liveness.hpp"

namespace ranksan::supervisor {
namespace {

std::string name_prefix(int rank) { return rank == trace::kNoRank ? "node-" : fmt::format("node-{}-", rank); }

/// Whether a node whose name begins so is alive. It takes a while to be sure that none is.
bool any_beats(const Board& board, const std::string& prefix, const Seat& seat) {
  // Every node that starts asks this, so it looks at a few of the others, and at more only if those are silent.
  std::size_t asked = 4;
  std::map<std::string, Liveness> nodes;
  for (const trace::Nanos began = trace::now(); trace::now() - began < long_silence(seat.nodes) && !board.outcome();) {
    for (const std::string& node : board.nodes()) {
      if (node.starts_with(prefix) && nodes.size() < asked) nodes.try_emplace(node);
    }
    for (auto& [node, liveness] : nodes) {
      liveness.hear(board.pulse(node));
      if (liveness.beats()) return true;
    }
    asked = std::max(asked, 2 * nodes.size());
    std::this_thread::sleep_for(std::chrono::nanoseconds(pulse_period(seat.nodes) / 2));
  }
  return false;
}

void check_seat(const Board& board, const Seat& seat, const OutFolder& out) {
  const std::string own = name_prefix(seat.rank);
  const auto is_own = [&](const std::string& node) { return node.starts_with(own); };
  // An elastic job may replace a node that has died.
  const bool taken =
      seat.rank != trace::kNoRank && std::ranges::any_of(board.nodes(), is_own) && any_beats(board, own, seat);
  if (!taken && board.job() == seat.job) return;
  throw FolderInUse(fmt::format("another {} is writing to {}: give each job its own --out",
                                taken ? fmt::format("node {}", seat.rank) : "job", out.path().string()));
}

Board join_or_open(const OutFolder& out, const Seat& seat, bool& opened) {
  while (true) {
    const auto runs = Board::runs_in(out.path());
    if (!runs.empty() && any_beats(runs.rbegin()->second, "", seat)) {
      check_seat(runs.rbegin()->second, seat, out);
      return runs.rbegin()->second;
    }
    const int last = runs.empty() ? 0 : runs.rbegin()->first;
    // Nodes that start together all try the same number.
    if (const auto board = Board::create(out.path(), last + 1, seat.job)) {
      out.remove_traces();
      opened = true;
      return *board;
    }
    if (!Board::runs_in(out.path()).contains(last + 1))
      throw std::runtime_error("cannot open a run in " + (out.path() / "nodes").string());
  }
}

}  // namespace

Membership::Membership(const OutFolder& out, const Seat& seat, const std::filesystem::path& traces)
    : board_(join_or_open(out, seat, opened_)),
      name_(fmt::format("{}{:08x}", name_prefix(seat.rank), std::random_device()())),
      period_(pulse_period(seat.nodes)),
      mirror_(traces, board_.folder_of(name_)) {
  board_.add_node(name_);
}

void Membership::start() {
  reached(trace::now(), false);
  beat();
  thread_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex idle;
    std::condition_variable_any wake;
    for (std::unique_lock lock(idle); !stop.stop_requested(); beat())
      wake.wait_for(lock, stop, std::chrono::nanoseconds(period_), [] { return false; });
  });
}

void Membership::beat() {
  std::string failure;
  try {
    pulse_.time = time_;
    pulse_.ended = ended_;
    mirror_.update();
    pulse_.extent = mirror_.extent();
    pulse_.beat += 1;
    board_.post(name_, pulse_);
  } catch (const std::exception& error) {
    failure = error.what();
  }
  const std::scoped_lock lock(mutex_);
  failure_ = std::move(failure);
}

std::string Membership::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

}  // namespace ranksan::supervisor
