#include "harness/probe/runtime/call_site.hpp"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <deque>
#include <filesystem>
#include <mutex>
#include <ranges>
#include <unordered_map>

#include "harness/install/own_python.hpp"
#include "harness/probe/runtime/recorder.hpp"
#include "harness/probe/training/steps.hpp"
#include "harness/trace/format/hash.hpp"

namespace ranksan::probe {
namespace {

// The innermost are kept. More would reach the user's code under deeper libraries, and cost more at each collective.
constexpr std::size_t kDeepest = 192;
// Four for each site that a trace takes. Emptying the cache costs only time.
constexpr std::size_t kMostCached = 16384;

std::atomic<const PythonFrames*> python = nullptr;
const std::string* const kProgram = [] {
  std::error_code unreadable;
  return new std::string(std::filesystem::read_symlink("/proc/self/exe", unreadable));
}();

struct CodeAddress {
  const char* module = "";
  std::uint64_t offset = 0;
};

// Unlike dladdr, this takes no lock.
CodeAddress locate(void* address) noexcept {
  dl_find_object found{};
  if (_dl_find_object(address, &found) != 0) return {};
  const link_map& module = *found.dlfo_link_map;
  return {module.l_name[0] != '\0' ? module.l_name : kProgram->c_str(),
          reinterpret_cast<std::uintptr_t>(address) - module.l_addr};
}

// A return address may already be on the next line.
void* call_before(void* return_address) { return static_cast<char*>(return_address) - 1; }

bool is_probes_own(std::string_view path) {
  return install::is_own_python(path) || path.ends_with("/libranksan_probe.so");
}

/// Sites in the trace.
struct TraceSites {
  using Id = trace::SiteId;

  template <typename Raw>
  static Id add(std::span<Raw> raw, trace::SiteId outer, auto describe) {
    trace::Stack frames;
    for (const Raw& entry : raw) frames.push_back(describe(entry));
    return record(std::move(frames), outer);
  }

  static Id record(trace::Stack frames, trace::SiteId outer) {
    std::erase_if(frames, [](const trace::Frame& it) { return is_probes_own(it.file) || is_probes_own(it.module); });
    std::ranges::move(frames_of(outer), std::back_inserter(frames));
    return record_site(std::move(frames));
  }
};

/// A tree of calls, so that the sites of a large model share their outer frames.
struct LocalSites {
  using Id = LocalSite;
  // Some 60 MB. Only code that is generated without end, or recursion, gets there. Further sites are unknown.
  static constexpr std::size_t kMostCalls = 1 << 18;

  struct Call {
    Id caller = 0;
    trace::SiteId outer = 0;
    trace::Frame frame;
  };
  std::mutex mutex;
  std::deque<Call> calls{1};
  std::unordered_map<std::uint64_t, Id> ids;

  template <typename Raw>
  static Id add(std::span<Raw> raw, trace::SiteId outer, auto describe) {
    auto& sites = immortal<LocalSites>();
    const std::lock_guard lock(sites.mutex);
    if (sites.calls.size() + raw.size() >= kMostCalls) return 0;
    Id id = 0;
    const auto enter = [&](std::uint64_t key, auto frame) {
      const auto [known, is_new] = sites.ids.try_emplace(key, sites.calls.size());
      if (is_new) sites.calls.push_back({id, outer, frame()});
      id = known->second;
    };
    enter(outer, [] { return trace::Frame(); });
    for (const Raw& entry : raw | std::views::reverse)
      enter(trace::hash_bytes(&entry, sizeof entry, id), [&] { return describe(entry); });
    return id;
  }
};

template <typename Sites, typename Raw>
typename Sites::Id intern(std::span<Raw> raw, trace::SiteId outer, auto describe) {
  // Leaked, since exit handlers run after the thread's variables are destroyed.
  thread_local auto* cache = new std::unordered_map<std::uint64_t, typename Sites::Id>;
  const std::uint64_t key = trace::hash_bytes(raw.data(), raw.size_bytes(), outer);
  if (const auto found = cache->find(key); found != cache->end()) return found->second;
  if (cache->size() == kMostCached) cache->clear();
  return (*cache)[key] = Sites::add(raw, outer, describe);
}

template <typename Sites>
typename Sites::Id site_in() {
  const trace::SiteId outer = site_of_backward_elsewhere();
  if (const PythonFrames* interpreter = python) {
    std::array<PythonFrame, kDeepest> raw;
    return intern<Sites>(std::span(raw.data(), interpreter->walk(raw)), outer, [&](const PythonFrame& frame) {
      std::array<char, PATH_MAX> file;
      std::array<char, 256> function;
      const int line = interpreter->describe(frame, file, function);
      return trace::Frame{.file = file.data(), .line = line, .function = function.data()};
    });
  }
  std::array<void*, kDeepest> raw;
  const int depth = outer != 0 ? 0 : backtrace(raw.data(), raw.size());
  return intern<Sites>(std::span(raw.data(), depth), outer, [](void* address) {
    const auto [module, offset] = locate(call_before(address));
    return trace::Frame{.module = module, .offset = offset};
  });
}

}  // namespace

void use_python_frames(const PythonFrames* frames) { python = frames; }

const PythonFrames* python_frames() { return python; }

trace::SiteId current_site() { return site_in<TraceSites>(); }

LocalSite current_local_site() { return site_in<LocalSites>(); }

trace::SiteId record_local_site(LocalSite site) {
  auto& sites = immortal<LocalSites>();
  std::unique_lock lock(sites.mutex);
  trace::Stack frames;
  for (; sites.calls[site].caller != 0; site = sites.calls[site].caller) frames.push_back(sites.calls[site].frame);
  const trace::SiteId outer = sites.calls[site].outer;
  lock.unlock();
  return TraceSites::record(std::move(frames), outer);
}

std::uint32_t fill_fixed_frames(std::span<trace::FixedFrame> frames, std::span<void*> addresses) noexcept {
  const PythonFrames* interpreter = python;
  std::array<PythonFrame, kDeepest> raw;
  std::uint32_t depth = 0;
  for (const PythonFrame& frame : std::span(raw.data(), interpreter != nullptr ? interpreter->walk(raw) : 0)) {
    if (depth == frames.size()) break;
    frames[depth].line = interpreter->describe(frame, frames[depth].file, frames[depth].function);
    if (!is_probes_own(frames[depth].file.data())) ++depth;
  }
  if (depth != 0) return depth;
  for (; depth < std::min(addresses.size(), frames.size()); ++depth) {
    const auto [module, offset] = locate(depth == 0 ? addresses[depth] : call_before(addresses[depth]));
    frames[depth] = {.offset = offset};
    std::string_view(module).copy(frames[depth].file.data(), frames[depth].file.size() - 1);
  }
  return depth;
}

}  // namespace ranksan::probe
