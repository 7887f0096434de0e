#include <map>

#include "harness/model/sites.hpp"
#include "reports/html/data.hpp"
#include "reports/stacks.hpp"
#include "reports/timeline/rows.hpp"

namespace ranksan::reports {
namespace {

// Shared among the rows. An event takes about 50 bytes.
constexpr std::size_t kMostEvents = 30'000;
constexpr std::size_t kWidestEventLabel = 200;
constexpr int kAbsent = -1;

std::int64_t whole_microseconds(trace::Nanos time) { return time / 1000; }

/// Events are arrays of numbers, which timeline_model.js unpacks. Their texts are indices into one table.
class EventPacker {
 public:
  EventPacker(const trace::Job& job, const Timeline& timeline) : job_(job), timeline_(timeline) {}

  Json pack(int rank, const Event& event) {
    const auto [place, source] = site_texts(event.site());
    std::vector<std::int64_t> fields = {static_cast<int>(event.lane),
                                        event.depth,
                                        static_cast<int>(event.state),
                                        whole_microseconds(event.began),
                                        whole_microseconds(event.ended) - whole_microseconds(event.began),
                                        event.step,
                                        event.lane == Lane::kSteps ? kAbsent : index(event.label()),
                                        place,
                                        source};
    if (const trace::Kernel* kernel = event.kernel)
      fields.insert(fields.end(), {kernel->device, static_cast<std::int64_t>(kernel->stream), kernel->bytes});
    if (event.lane != Lane::kCollectives) return fields;

    const trace::Collective& collective = *event.collective;
    const model::MatchedCollective* matched = timeline_.arrivals().match(rank, collective);
    if (matched == nullptr) return fields;
    const trace::Group& group = timeline_.world().ranks[rank]->groups.at(collective.group);
    fields.insert(fields.end(),
                  {matched->id, index(timeline_.group_name(rank, collective)),
                   static_cast<std::int64_t>(collective.sequence), matched->arrived, group.size, matched->last_rank,
                   whole_microseconds(timeline_.arrivals().lateness(rank, collective))});
    return fields;
  }

  const Json& texts() const { return texts_; }

 private:
  int index(const std::string& text) {
    const auto [found, is_new] = indices_.try_emplace(text, static_cast<int>(texts_.size()));
    if (is_new) texts_.push_back(shown(text, kWidestEventLabel));
    return found->second;
  }

  std::pair<int, int> site_texts(trace::SiteId site) {
    const auto [found, is_new] = sites_.try_emplace(site, kAbsent, kAbsent);
    if (const trace::Frame* frame = is_new ? model::user_frame(job_.stack(site)) : nullptr) {
      found->second = {index(describe_place(*frame, job_.launch.directory)), index(source_line(*frame))};
    }
    return found->second;
  }

  const trace::Job& job_;
  const Timeline& timeline_;
  std::map<std::string, int> indices_;
  std::map<trace::SiteId, std::pair<int, int>> sites_;
  Json texts_ = Json::array();
};

}  // namespace

Json timeline_data(const RunResult& run) {
  const std::vector<trace::RankTable> worlds = run.job->worlds();
  if (worlds.empty()) return nullptr;
  const findings::Finding* cause = run.findings.empty() ? nullptr : &run.findings.front();
  if (cause != nullptr && (cause->world < 0 || cause->world >= std::ssize(worlds))) cause = nullptr;
  const std::size_t world = cause == nullptr ? worlds.size() - 1 : cause->world;
  const Timeline timeline(*run.job, worlds[world]);
  if (timeline.duration() == 0) return nullptr;

  const std::vector<TimelineRow> rows = fold_ranks(timeline, cause == nullptr ? std::vector<int>() : cause->ranks);
  EventPacker packer(*run.job, timeline);
  const auto row_data = [&](const TimelineRow& row) {
    const int rank = row.ranks.front();
    const Timeline::Events kept = timeline.events_of(rank, kMostEvents / rows.size());
    const std::optional<trace::Nanos> exit = timeline.exit_time(rank);
    return Json{{"ranks", rank_ranges(row.ranks)},
                {"blamed", row.blamed},
                {"late", row.late},
                {"mixed", row.mixed},
                {"traced", worlds[world].ranks[rank] != nullptr},
                {"lateness", whole_microseconds(timeline.arrivals().total_lateness(rank))},
                {"wholeSince", whole_microseconds(kept.whole_since)},
                {"exit", exit ? Json(whole_microseconds(*exit)) : Json()},
                {"events", array_of(kept.events, [&](const Event& event) { return packer.pack(rank, event); })}};
  };
  Json data = {{"duration", whole_microseconds(timeline.duration()) + 1},
               {"world", world + 1},
               {"worlds", worlds.size()},
               {"severalClocks", timeline.arrivals().several_clocks()},
               {"rows", array_of(rows, row_data)}};
  data["texts"] = packer.texts();
  return data;
}

}  // namespace ranksan::reports
