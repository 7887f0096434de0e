#include "harness/trace/format/non_finite.hpp"

#include <fmt/format.h>

#include "harness/checks/check.hpp"

namespace ranksan::checks {
namespace {

using trace::NonFinite;

/// Lower is earlier. A rank whose operator only passed the value on comes after one whose operator made it.
auto moment_of(const NonFinite& it) {
  static constexpr std::array<std::string_view, 4> kStages = {NonFinite::kInput, NonFinite::kLoss, NonFinite::kGradient,
                                                              NonFinite::kUpdate};
  return std::tuple(it.step, std::ranges::find(kStages, it.stage) - kStages.begin(), it.reduction,
                    it.producer.inherited);
}

const char* value_of(const NonFinite& it) { return it.nan ? "NaN" : "Inf"; }

std::string place_of(const NonFinite& it) {
  if (it.stage == NonFinite::kInput) return "the model's input";
  if (it.stage == NonFinite::kLoss) return "the loss";
  if (it.stage == NonFinite::kUpdate) return "the weights";
  return it.parameter.empty() ? "a gradient" : "the gradient of " + it.parameter;
}

bool is_known(const NonFinite& it) {
  return it.stage != NonFinite::kInput && !it.producer.operation.empty() && !it.producer.inherited;
}

std::string name_of(const trace::Producer& producer) {
  return producer.node.empty() ? producer.operation : fmt::format("{} in {}", producer.operation, producer.node);
}

const char* help_for(const NonFinite& it, bool everywhere) {
  if (it.stage == NonFinite::kInput) return "mend or drop that sample, or what prepares it";
  if (it.stage == NonFinite::kUpdate) return "look at the learning rate, and at the optimizer's epsilon in this dtype";
  if (it.stage == NonFinite::kGradient)
    return "the loss was finite: look for a sqrt, log, norm or division at zero, also in a branch that is masked out";
  return everywhere ? "look for an overflow, as after a learning rate that is too high"
                    : "look at that rank's batch: for labels that are all masked, or a log or division at zero";
}

void locate_origin(Finding& finding, const World& world, int rank, const NonFinite& it) {
  if (is_known(it)) {
    const auto locate_producer = [&](const trace::Producer& producer, bool nan) {
      locate(finding, world, rank, producer.site,
             {nan ? "made NaN in {operation}" : "made Inf in {operation}", name_of(producer)});
    };
    if (!it.of_inf.operation.empty() && !it.of_inf.inherited) locate_producer(it.of_inf, false);
    locate_producer(it.producer, it.nan);
  }
  if (it.stage == NonFinite::kUpdate) return;
  const char* role = it.stage == NonFinite::kInput  ? "passed it to the model"
                     : it.stage == NonFinite::kLoss ? "ran the backward from that loss"
                                                    : "reduced that gradient";
  locate(finding, world, rank, it.site, {role});
}

class NonFiniteCheck : public Check {
 public:
  void take(const trace::Job&, const Process& process, const trace::Fact& fact) override {
    if (const auto* checked = trace::detail_of<trace::NumbersChecked>(fact)) seen_[process].steps = checked->steps;
    if (const auto* found = trace::detail_of<NonFinite>(fact)) seen_[process].first = *found;
  }

  std::vector<Finding> findings(const Evidence& evidence) const override {
    const World& world = evidence.world;
    std::map<decltype(moment_of({})), std::vector<int>> moments;
    for (const int rank : world.ranks()) {
      if (const NonFinite& it = seen_[world[rank]].first; !it.stage.empty()) moments[moment_of(it)].push_back(rank);
    }
    if (moments.empty()) return {};
    const std::vector<int>& ranks = moments.begin()->second;
    const NonFinite& first = seen_[world[ranks.front()]].first;
    const bool everywhere = std::ssize(ranks) == world.size();

    Finding finding{&kNonFinite,
                    fmt::format("{} arose in {} on {} in step {}{}", value_of(first), place_of(first),
                                everywhere && ranks.size() > 1 ? "every rank" : describe_ranks(ranks), first.step,
                                is_known(first) ? ", from " + name_of(first.producer) : ""),
                    help_for(first, everywhere && ranks.size() > 1)};
    if (!everywhere) finding.ranks = ranks;
    finding.notes.push_back(fmt::format("it had reached {} after step {}", first.weight, first.weight_step));
    finding.keys = {{"step", std::int64_t{first.step}}, {"stage", first.stage}};
    if (!first.parameter.empty()) finding.keys["tensor"] = first.parameter;
    if (is_known(first)) finding.keys["operator"] = first.producer.operation;
    for (const int rank : ranks) locate_origin(finding, world, rank, seen_[world[rank]].first);
    for (const int rank : ranks)
      locate(finding, world, rank, seen_[world[rank]].first.update_site, {"updated the weights"});

    RankGrid grid{"Where each rank first had it", {"Step", "In"}};
    for (const auto& [moment, those] : moments) {
      const NonFinite& it = seen_[world[those.front()]].first;
      grid.rows.push_back({those, {{std::to_string(it.step)}, {place_of(it), grid.rows.empty()}}});
    }
    if (grid.rows.size() > 1) finding.picture = std::move(grid);
    return {finding};
  }

  Coverage coverage(const World& world, Measures& measures) const override {
    for (const int rank : world.ranks()) {
      const Seen& seen = seen_[world[rank]];
      if (seen.steps == 0) continue;
      keep_most(measures, "steps_checked_for_nan", seen.steps);
      measures["ranks_with_nan"] += seen.first.stage.empty() ? 0 : 1;
    }
    return checked_by(
        measures, "steps_checked_for_nan", "steps, at least",
        not_applicable(world.has_trained() ? "these traces do not record it" : "no training step was seen"));
  }

 private:
  struct Seen {
    std::uint32_t steps = 0;
    NonFinite first;
  };
  PerProcess<Seen> seen_;
};

}  // namespace

const Kind kNonFinite{
    .name = "non-finite",
    .severity = Severity::kError,
    .meaning = "NaN or Inf arose on a rank and reached the weights.",
    .explanation =
        "One all-reduce spreads it to every rank, and from then on the job computes nothing. Rank 0's log shows it\n"
        "a step late, and says nothing of where it began.\n\n"
        "RankSan looks at each rank's inputs, loss and gradients before they are reduced, and at the weights once it\n"
        "has seen one. So an overflow that a GradScaler skips, or a step that the job discards, is no finding. On\n"
        "virtual GPUs it follows the value back to the operator that made it.",
    .help = "Mend the first cause, or let all ranks agree to skip such a step.",
    .measures = {"steps_checked_for_nan", "ranks_with_nan"},
    .needs_peers = false};

std::unique_ptr<Check> make_non_finite_check() { return std::make_unique<NonFiniteCheck>(); }

}  // namespace ranksan::checks
