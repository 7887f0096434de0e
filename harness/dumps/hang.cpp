#include "harness/dumps/hang.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

namespace ranksan::dumps {
namespace {

using trace::kSecond;
using trace::Op;
using Member = Group::Member;

constexpr Nanos kLeastPatience = kSecond / 2;
// A file's time comes from a coarse clock.
constexpr Nanos kFileClockLag = kSecond / 50;
// How long after its timeout a rank may dump: at once from an exception handler, or at leisure.
constexpr Nanos kPromptly = 2 * kSecond, kLeisurely = 120 * kSecond;
constexpr Nanos kUnknown = INT64_MAX;

/// From the entry to the dump. If the file was copied without its time, this is far too long.
Nanos age(const Dump& dump, const Entry& entry) {
  return dump.written + kFileClockLag < dump.latest ? kUnknown : dump.written + kFileClockLag - entry.issued;
}

bool outlived_timeout(const Member& member, const Entry& entry) {
  return age(*member.dump, entry) >= member.lane->timeout / 20 * 19;
}

/// No rank waits much past its timeout, so a greater age is that of a copy.
bool is_credible(const Member& member, const Entry& entry, Nanos margin = kLeisurely) {
  return age(*member.dump, entry) <= member.lane->timeout + margin;
}

// NCCL's kernels also end when their communicator is aborted.
bool is_surely_done(const Member& member, const Entry& entry) {
  return entry.state == State::kCompleted && (entry.ended == 0 || entry.ended - entry.issued < member.lane->timeout);
}

bool needs_everyone(const trace::Signature& what) {
  return what.op == Op::kBarrier ? what.layout == 0
                                 : what.elements > 0 && (what.op == Op::kAllReduce || what.op == Op::kAllGather ||
                                                         what.op == Op::kReduceScatter);
}

std::string name_ranks(const std::set<int>& ranks) {
  return fmt::format("rank {}{}", *ranks.begin(),
                     ranks.size() == 1 ? "" : fmt::format(" and {} more", ranks.size() - 1));
}

class Examiner {
 public:
  Examiner(Lineup& lineup, const Catalogue& catalogue) : lineup_(lineup), catalogue_(catalogue) {
    // One or two long pauses are the start of a job. A third is its rhythm.
    for (const auto& dumps : lineup.ranks) {
      for (const Dump* dump : dumps) patience_ = std::max(patience_, 2 * dump->longest_pauses.back());
    }
  }

  Outlook run() {
    for (Group& group : lineup_.groups) examine(group);
    outlook_.hung = !waiters_.empty() && stale_.empty();
    if (outlook_.hung) {
      for (Entry* entry : unmatched_) entry->state = State::kPending;
      for (Group& group : lineup_.groups) complete_members(group);
      if (outlook_.waited == 0) {
        outlook_.notices.emplace_back(
            "the files' times do not show how long the ranks had waited, so the job is taken to have hung: "
            "copy dumps with their times (cp -p, rsync -t)");
      }
      return outlook_;
    }
    if (!stale_.empty()) {
      const std::string early = name_ranks(stale_) + " dumped before the others, and went on afterwards";
      waiters_.empty()
          ? outlook_.notices.push_back(early)
          : outlook_.gaps.push_back(early + ", so it is not known for whom " + name_ranks(waiters_) + " waited");
    }
    if (!doubt_.empty()) outlook_.gaps.push_back(doubt_);
    return outlook_;
  }

 private:
  /// How far the ranks of a group had come.
  struct Front {
    std::uint64_t proved = 0;          ///< Every rank has issued this one, since one has completed it.
    std::uint64_t done = 0;            ///< Some rank no longer waits in it.
    std::uint64_t least = UINT64_MAX;  ///< The last that the slowest rank had issued.
    std::uint64_t most = 0;            ///< And the fastest.
    int slowest = 0;
    bool all_heard = true;
  };

  Front front_of(const Group& group) {
    Front front;
    for (const auto& [rank, member] : group.users) {
      const auto& entries = member.lane->collectives;
      for (auto entry = entries.rbegin(); entry != entries.rend() && entry->sequence > front.proved; ++entry) {
        if (!entry->waiting()) front.done = std::max(front.done, entry->sequence);
        if (is_surely_done(member, *entry) && needs_everyone(catalogue_.of(*entry))) front.proved = entry->sequence;
      }
    }
    for (const int rank : group.ranks) {
      front.all_heard = front.all_heard && lineup_.has(rank);
      const auto user = group.users.find(rank);
      const auto entries = user == group.users.end() ? std::span<Entry>() : std::span(user->second.lane->collectives);
      if (entries.empty() && !lineup_.is_whole(rank)) continue;
      const std::uint64_t last = entries.empty() ? 0 : entries.back().sequence;
      front.most = std::max(front.most, last);
      const auto waiting = std::ranges::find_if(entries, &Entry::waiting);
      if (last < front.proved || (waiting != entries.end() && waiting->sequence < front.proved)) {
        stale_.insert(rank);
      } else if (last < front.least) {
        std::tie(front.least, front.slowest) = std::pair(last, rank);
      }
    }
    return front;
  }

  void examine(Group& group) {
    const Front front = front_of(group);
    for (auto& [rank, member] : group.users) {
      if (stale_.contains(rank)) continue;
      auto& entries = member.lane->collectives;
      const std::span ahead(std::ranges::upper_bound(entries, front.least, {}, &Entry::sequence), entries.end());
      if (!ahead.empty()) examine_lead(group, front, rank, ahead);
      if (front.least == front.most && !entries.empty()) examine_last(member, front, entries.back());
      if (const auto entry = std::ranges::find_if(entries, &Entry::waiting); entry != entries.end()) {
        examine_wait(rank, member, *entry, entry->state == State::kPending && entry->sequence <= front.done);
      }
      examine_messages(rank, member);
    }
  }

  // What a rank is through with, though another had not issued it, has failed, or else the other was dumped earlier.
  void examine_lead(const Group& group, const Front& front, int rank, std::span<Entry> ahead) {
    const Member& member = group.users.at(rank);
    const Entry& first = ahead.front();
    if (is_surely_done(member, first)) return;
    // A failure raises at the next wait, so only the buckets of one backward can follow it.
    const bool one_wait = ahead.size() == 1 || std::ranges::all_of(ahead, [&](const Entry& entry) {
                            return entry.site == first.site && catalogue_.sites[entry.site].in_backward;
                          });
    const bool timed_out = outlived_timeout(member, first);
    const bool still_missing =
        age(*member.dump, first) >= patience_ && std::ranges::any_of(lineup_.ranks[front.slowest], [&](const Dump* it) {
          return it->written - first.issued >= patience_;
        });
    if (!first.waiting() && (one_wait ? timed_out || still_missing : timed_out && is_credible(member, first))) {
      ahead.front().state = State::kTimedOut;
    }
    if (one_wait) unmatched_.push_back(&ahead.front());
    if (one_wait || timed_out) {
      doubt_ = fmt::format(
          "rank {} had not issued collective {} of group \"{}\", {}, which rank {} had. {}", front.slowest,
          first.sequence, group.name, trace::describe(catalogue_.of(first)), rank,
          first.waiting() ? "That rank was dumped too soon after to tell a hang from a job that moves"
                          : "The dumps do not tell whether it failed, or whether they were taken at different moments");
    }
  }

  // A rank that dumps just as the timeout of its last collective runs out has given up on it.
  void examine_last(const Member& member, const Front& front, Entry& last) {
    if (last.state != State::kOver || last.issued < member.dump->latest) return;
    if (outlived_timeout(member, last) && is_credible(member, last, front.all_heard ? kPromptly : 5 * kPromptly)) {
      last.state = State::kTimedOut;
    }
  }

  void examine_messages(int rank, const Member& member) {
    const auto message = std::ranges::find_if(member.lane->messages, &Entry::waiting);
    if (message != member.lane->messages.end()) examine_wait(rank, member, *message, false);
  }

  void examine_wait(int rank, const Member& member, const Entry& entry, bool done_elsewhere) {
    const bool long_enough = age(*member.dump, entry) >= patience_ || outlived_timeout(member, entry);
    if (entry.state != State::kTimedOut && !long_enough) return;
    const bool credible = is_credible(member, entry);
    if (done_elsewhere) {
      // If the rank is really stuck in it, the others wait for that rank in their next one.
      if (credible) {
        doubt_ = fmt::format("rank {} still waited in {}, which another rank was through with", rank,
                             trace::describe(catalogue_.of(entry)));
      }
      return;
    }
    waiters_.insert(rank);
    if (credible) outlook_.waited = std::max(outlook_.waited, age(*member.dump, entry));
  }

  // A rank that never used a group is not known to be in it, so a wait in its first collective may be for anyone.
  void complete_members(Group& group) {
    const auto in_first = [](const auto& user) {
      const auto& entries = user.second.lane->collectives;
      return !entries.empty() && entries.front().sequence <= 1 && entries.front().waiting();
    };
    if (!group.inferred || std::ssize(group.ranks) == lineup_.size() || !std::ranges::all_of(group.users, in_first))
      return;
    std::vector<int> idle;
    for (int rank = 0; rank < lineup_.size(); ++rank) {
      if (!waiters_.contains(rank) && !group.users.contains(rank)) idle.push_back(rank);
    }
    if (idle.size() == 1) {
      group.ranks.push_back(idle.front());
      outlook_.notices.push_back(fmt::format(
          "the dumps do not list the ranks of group \"{}\": rank {} is taken for one, as it alone waits nowhere",
          group.name, idle.front()));
    } else {
      outlook_.gaps.push_back(fmt::format(
          "rank {} waits in the first collective of group \"{}\", and the dumps do not list that group's ranks",
          group.ranks.front(), group.name));
    }
  }

  Lineup& lineup_;
  const Catalogue& catalogue_;
  Nanos patience_ = kLeastPatience;  ///< A wait of this length is out of the ordinary.
  std::set<int> stale_;              ///< Other dumps prove that they went on after theirs.
  std::set<int> waiters_;
  std::vector<Entry*> unmatched_;  ///< In a hang, their ranks wait in these or have failed in them.
  std::string doubt_;
  Outlook outlook_;
};

}  // namespace

Outlook look_for_hang(Lineup& lineup, const Catalogue& catalogue) { return Examiner(lineup, catalogue).run(); }

}  // namespace ranksan::dumps
