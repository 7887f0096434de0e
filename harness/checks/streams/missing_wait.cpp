#include "harness/checks/streams/missing_wait.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "harness/model/sites.hpp"

namespace ranksan::checks {
namespace {

using trace::RacingAccess;

// PyTorch's distributed wrappers run streams of their own, and live in subpackages.
bool is_way_to_operator(std::string_view file) {
  constexpr std::string_view kDistributed = "/torch/distributed/";
  if (const auto at = file.rfind(kDistributed); at != std::string_view::npos)
    return file.find('/', at + kDistributed.size()) == std::string_view::npos;
  return file.find("/torch/") != std::string_view::npos && file.find("/torch/nn/parallel/") == std::string_view::npos;
}

/// What the site's line assigns to, if that is one name and the line is the user's.
std::string name_at(const trace::Stack& stack, std::string otherwise) {
  const trace::Frame* frame = calling_frame(stack);
  const int index = frame != nullptr ? frame->line - frame->excerpt_line : -1;
  if (index < 0 || index >= std::ssize(frame->excerpt)) return otherwise;
  std::string_view target = frame->excerpt[index];
  const auto sign = target.find_first_of("=(,[");
  if (sign == std::string_view::npos || target[sign] != '=') return otherwise;
  target = target.substr(0, sign);
  if (frame->module.empty()) target = target.substr(0, target.find(':'));
  target = target.substr(0, target.find_last_not_of(" \t") + 1);
  target.remove_prefix(target.find_last_of(" \t") + 1);
  const auto is_of_name = [](unsigned char it) { return std::isalnum(it) != 0 || it == '_' || it == '.'; };
  return !target.empty() && std::ranges::all_of(target, is_of_name) ? std::string(target) : otherwise;
}

struct Language {
  const char* default_stream;
  const char* current_stream;
  const char* wait_stream;
  const char* wait_for_work;
};
constexpr Language kPython{"torch.cuda.default_stream()", "torch.cuda.current_stream()", "{}.wait_stream({})",
                           "{}.wait()"};
constexpr Language kCpp{"c10::cuda::getDefaultCUDAStream()", "c10::cuda::getCurrentCUDAStream()",
                        "{{ at::cuda::CUDAEvent done; done.record({1}); done.block({0}); }}", "{}->wait()"};

}  // namespace

const trace::Frame* calling_frame(const trace::Stack& stack) {
  const auto found = std::ranges::find_if(
      stack, [](const trace::Frame& it) { return it.user || (it.module.empty() && !is_way_to_operator(it.file)); });
  return found != stack.end() ? &*found : nullptr;
}

std::string calling_line(const trace::Stack& stack) {
  const trace::Frame* frame = calling_frame(stack);
  if (frame == nullptr || frame->user) return model::user_line(stack);
  constexpr std::string_view kPackages = "-packages/";
  const auto at = frame->file.rfind(kPackages);
  return fmt::format("{}:{}", frame->file.substr(at == std::string::npos ? 0 : at + kPackages.size()), frame->line);
}

MissingWait missing_wait(const trace::Job& job, const trace::StreamRace& race) {
  const auto& [earlier, later] = std::tie(race.earlier, race.later);
  const trace::Stack& stack = job.stack(later.site);
  const bool is_cpp = !stack.empty() && !stack.back().module.empty();
  const Language& language = is_cpp ? kCpp : kPython;
  const auto line = [&](const char* pattern, const auto&... names) {
    std::string code = fmt::format(fmt::runtime(pattern), names...);
    return is_cpp && !code.ends_with('}') ? code + ";" : code;
  };
  const auto stream = [&](const RacingAccess& access, const char* otherwise) {
    return access.on == RacingAccess::kDefault ? language.default_stream
                                               : name_at(job.stack(access.stream_site), otherwise);
  };
  const auto place = [&](trace::SiteId site, const char* otherwise) {
    const std::string known = calling_line(job.stack(site));
    return known.empty() ? otherwise : known;
  };
  const std::string before = "before " + place(later.site, "the later access");

  if (race.reused && earlier.on != RacingAccess::kNccl && earlier.stream != race.made_on) {
    return {line("{}.record_stream({})", name_at(job.stack(race.made), "tensor"), stream(earlier, "stream")),
            fmt::format("before the tensor of {} is freed", place(race.made, "the earlier access")), race.made};
  }
  if (earlier.on == RacingAccess::kNccl) {
    return {line(language.wait_for_work, name_at(job.stack(earlier.site), "work")),
            fmt::format("{}, on the stream of that line", before), later.site};
  }
  if (later.on == RacingAccess::kHost) return {line("{}.synchronize()", stream(earlier, "stream")), before, later.site};
  // NCCL's stream waits for the one that is current at the call.
  const std::string waiter =
      later.on == RacingAccess::kSide ? stream(later, language.current_stream) : language.current_stream;
  return {line(language.wait_stream, waiter, stream(earlier, "stream")), before, later.site};
}

}  // namespace ranksan::checks
