// How a disagreement is shown, whichever kind of finding it turns out to be.
#include <fmt/format.h>

#include <utility>

#include "harness/checks/disagreement.hpp"
#include "harness/checks/sites.hpp"
#include "harness/checks/waits.hpp"

namespace ranksan::checks {
namespace {

using Over = Disagreement::Over;

AlignedCollectives::Cell cell_for(const Scene& scene, const Collective* collective) {
  if (collective == nullptr) return {};
  AlignedCollectives::Cell cell{trace::describe(collective->signature), collective->completed(),
                                std::max(collective->progress.forwards, collective->progress.backwards)};
  const trace::Stack& stack = scene.job().stack(collective->site);
  if (const auto frame = std::ranges::find_if(stack, &trace::Frame::user); frame != stack.end()) {
    cell.file = frame->file;
    cell.line = frame->line;
  }
  return cell;
}

AlignedCollectives align(const Scene& scene, const Disagreement& disagreement) {
  constexpr std::uint64_t kBefore = 4, kAfter = 1;
  const bool in_order = disagreement.over != Over::kMessage && disagreement.over != Over::kMembers;
  const std::uint64_t at = disagreement.sequence;
  AlignedCollectives picture{disagreement.group->name, in_order ? at - std::min(at, kBefore) : at, at};
  for (const auto& side : disagreement.sides()) {
    const int rank = side.front();
    AlignedCollectives::Row row{side};
    if (in_order) {
      for (std::uint64_t sequence = picture.first_sequence; sequence <= at + kAfter; ++sequence) {
        row.cells.push_back(cell_for(scene, disagreement.group->queues.at(rank).at(sequence)));
      }
    } else if (disagreement.over == Over::kMembers) {
      const Collective creation{.site = disagreement.site_of(rank)};
      row.cells.push_back(cell_for(scene, &creation));
      row.cells.back().what = disagreement.what(rank);
    } else {
      row.cells.push_back(cell_for(scene, disagreement.collective_of(rank)));
    }
    picture.rows.push_back(std::move(row));
  }
  return picture;
}

void locate_side(Finding& finding, const Scene& scene, const Disagreement& disagreement, int rank) {
  std::string action;
  if (const Collective* collective = disagreement.collective_of(rank)) {
    action = (collective->pending() ? "waits in "
              : collective->failed  ? "failed in "
                                    : "issued ") +
             describe(*collective);
  } else if (disagreement.over == Over::kMembers) {
    action = "asked for " + disagreement.what(rank);
  } else {
    action = disagreement.left.at(rank).destroyed ? "destroyed the group" : "ended";
  }
  locate(finding, scene, rank, disagreement.site_of(rank), action);
}

}  // namespace

void show_sides(Finding& finding, const Scene& scene, const Disagreement& disagreement) {
  const auto sides = disagreement.sides();
  std::vector<int> ranks;
  for (const auto& side : sides) ranks.insert(ranks.end(), side.begin(), side.end());
  std::ranges::sort(ranks);
  for (const int rank : ranks) locate_side(finding, scene, disagreement, rank);

  bool surfaces_later = false;
  for (const auto& [rank, collective] : disagreement.issued) {
    const trace::Span* sync = open_sync(scene[rank]);
    if (sync == nullptr || !collective->pending() ||
        user_line(scene.job().stack(sync->site)) == user_line(scene.job().stack(collective->site))) {
      continue;
    }
    locate(finding, scene, rank, sync->site, "is stuck in a GPU sync");
    if (!std::exchange(surfaces_later, true)) {
      finding.notes.push_back(fmt::format(
          "rank {}'s GPU sync is not the cause: it is only where the unmatched {}, queued earlier, surfaces", rank,
          trace::name(collective->signature.op)));
    }
  }
  if (disagreement.over == Over::kCollective && disagreement.sequence > 1) {
    finding.notes.push_back(fmt::format("the ranks agree through collective {} of group \"{}\"",
                                        disagreement.sequence - 1, disagreement.group->name));
  }
  finding.picture = align(scene, disagreement);
  finding.hangs = is_stuck(scene, ranks);
}

}  // namespace ranksan::checks
