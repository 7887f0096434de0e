#include "harness/checks/sites.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <regex>

namespace ranksan::checks {
namespace {

using trace::Frame;
using trace::Stack;

const Frame* user_frame(const Stack& stack, int skipped = 0) {
  for (const Frame& frame : stack) {
    if (frame.user && skipped-- == 0) return &frame;
  }
  return nullptr;
}

void add(Finding& finding, int rank, const Stack& stack, const Frame* frame, std::string action) {
  static const Frame kUnknown;
  const Frame& place = frame != nullptr ? *frame : kUnknown;
  for (Location& known : finding.locations) {
    if (known.action != action || known.frame.line != place.line || known.frame.file != place.file) continue;
    const auto position = std::ranges::lower_bound(known.ranks, rank);
    if (position == known.ranks.end() || *position != rank) known.ranks.insert(position, rank);
    return;
  }
  if (finding.locations.size() < Finding::kMostLocations) {
    finding.locations.push_back({{rank}, std::move(action), place, stack});
  }
}

bool same_line(const Frame& a, const Frame& b) { return a.line == b.line && a.file == b.file; }

bool has_block(const Frame& frame, int line) {
  return std::ranges::any_of(frame.blocks, [&](const trace::Block& block) { return block.line == line; });
}

/// The frame of `site` that is in a loop of `step`'s frame at `depth`, or null.
const Frame* frame_in_loop(const Stack& site, const Stack& step, std::size_t depth, const trace::Block& loop) {
  // Both stacks must come by the same calls to the frame that has the loop.
  const std::size_t callers = step.size() - depth - 1;
  if (site.size() <= callers) return nullptr;
  const Frame& frame = site[site.size() - callers - 1];
  const bool inside = frame.file == step[depth].file && has_block(frame, loop.line) &&
                      std::equal(step.rbegin(), step.rbegin() + callers, site.rbegin(), same_line);
  return inside ? &frame : nullptr;
}

bool tests_rank(const std::string& header) {
  static const std::regex kRank(
      "rank|process_index|is_(local_|global_|world_)?(main|master|zero|root|leader|process_zero)"
      "|(master|main)_process",
      std::regex::icase);
  // `local_rank != -1` asks whether the job is distributed, and is the same on every rank.
  static const std::regex kDistributed(R"((!=|>) *-1|>= *0\b|is not None)");
  return std::regex_search(header, kRank) && !std::regex_search(header, kDistributed);
}

}  // namespace

void locate(Finding& finding, const Scene& scene, int rank, trace::SiteId site, std::string action) {
  locate(finding, rank, scene.job().stack(site), std::move(action));
}

void locate(Finding& finding, int rank, const Stack& stack, std::string action) {
  add(finding, rank, stack, user_frame(stack), std::move(action));
}

void locate_caller(Finding& finding, const Scene& scene, int rank, trace::SiteId site) {
  const Stack& stack = scene.job().stack(site);
  const Frame* caller = user_frame(stack, 1);
  if (caller == nullptr || same_line(*caller, *user_frame(stack))) return;
  const bool starts_program =
      user_frame(stack, 2) == nullptr && std::ranges::all_of(caller->blocks, [](const auto& block) {
        return block.header.find("__name__") != std::string::npos;
      });
  if (!starts_program) add(finding, rank, stack, caller, "came from here");
}

void locate_loader(Finding& finding, const Scene& scene, int rank, std::uint32_t pass) {
  const auto found = scene[rank].passes.find(pass);
  if (found == scene[rank].passes.end()) return;
  const auto& [sampler, loader] = std::tie(found->second.sampler_site, found->second.loader_site);
  if (sampler != 0) locate(finding, scene, rank, sampler, "built the sampler");
  if (loader != 0) locate(finding, scene, rank, loader, "built the loader");
}

void locate_model(Finding& finding, const Scene& scene, int rank, const trace::Model& model) {
  // FSDP2 is first seen in its forward.
  if (model.wrapper == "DDP") locate(finding, scene, rank, model.site, "built the DDP wrapper");
}

void conjugate(Finding& finding) {
  static constexpr std::pair<std::string_view, std::string_view> kVerbs[] = {
      {"waits ", "wait "}, {"is ", "are "}, {"was ", "were "}, {"has ", "have "}};
  for (Location& location : finding.locations) {
    for (const auto& [singular, plural] : kVerbs) {
      if (location.ranks.size() > 1 && location.action.starts_with(singular))
        location.action.replace(0, singular.size(), plural);
    }
  }
}

std::string user_line(const Stack& stack) {
  const Frame* frame = user_frame(stack);
  return frame == nullptr ? ""
                          : fmt::format("{}:{}", std::filesystem::path(frame->file).filename().string(), frame->line);
}

InLoop place_in_loop(const Stack& site, const Stack& step) {
  for (std::size_t depth = 0; depth < step.size(); ++depth) {
    const auto loop = std::ranges::find_if(step[depth].blocks, &trace::Block::loop);
    if (loop == step[depth].blocks.end()) continue;
    const Frame* frame = frame_in_loop(site, step, depth, *loop);
    return frame == nullptr                 ? InLoop::kOutside
           : frame->line < step[depth].line ? InLoop::kBeforeStep
                                            : InLoop::kFromStepOn;
  }
  return InLoop::kUnknown;
}

bool is_past_all_loops(const Stack& site, const Stack& step) {
  for (std::size_t depth = step.size(); depth-- > 0;) {
    const auto& blocks = step[depth].blocks;
    const auto outermost = std::find_if(blocks.rbegin(), blocks.rend(), [](const trace::Block& it) { return it.loop; });
    if (outermost != blocks.rend()) return frame_in_loop(site, step, depth, *outermost) == nullptr;
  }
  return false;
}

Condition condition_on(const Stack& site, const Stack& other) {
  Condition strongest = Condition::kNone;
  for (const Frame& frame : site) {
    for (const trace::Block& block : frame.blocks) {
      if (!frame.user || block.loop || block.header.find("__name__") != std::string::npos) continue;
      const bool shared = std::ranges::any_of(
          other, [&](const Frame& theirs) { return theirs.file == frame.file && has_block(theirs, block.line); });
      if (!shared) strongest = std::max(strongest, tests_rank(block.header) ? Condition::kOnRank : Condition::kSome);
    }
  }
  return strongest;
}

}  // namespace ranksan::checks
