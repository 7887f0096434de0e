#include "harness/symbols/resolver.hpp"

#include <algorithm>

#include "harness/install/own_python.hpp"

namespace ranksan::symbols {
namespace {

bool contains_any(const std::string& text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string::npos; });
}

bool is_installed(const trace::Frame& frame) {
  return contains_any(frame.file, {"/site-packages/", "/dist-packages/"});
}

bool has_extension(const trace::Frame& frame, std::initializer_list<std::string_view> extensions) {
  return std::ranges::any_of(extensions, [&](std::string_view it) { return frame.file.ends_with(it); });
}

// Of a job that was not watched, the standard library's folder is not known, and a dump's C++ frames name no module.
bool looks_like_library(const trace::Frame& frame) {
  const bool is_native = has_extension(frame, {".c", ".h", ".cpp", ".hpp", ".cc", ".S"});
  return contains_any(frame.file, {"/lib/python3.", "/lib64/python3.", "/torch/distributed/", "/torch/autograd/",
                                   "/torch/nn/", "/torch/_tensor.py"}) ||
         (is_native && (has_extension(frame, {".c", ".h", ".S"}) ||
                        contains_any(frame.function, {"c10d::", "c10::", "torch::", "pybind11::", "std::"})));
}

// A dump may come from anyone, and must not bring just any file of this machine into a report.
bool may_read(const trace::Job& job, const trace::Frame& frame) {
  return job.origin != trace::Job::Origin::kDumps || has_extension(frame, {".py", ".cpp", ".hpp", ".cc", ".cu"});
}

// Code that is nobody's training job, however it is installed.
bool is_infrastructure(const trace::Job& job, const trace::Frame& frame) {
  if (frame.line == 0 || frame.file.starts_with("<frozen")) return true;
  if (!frame.module.empty()) {
    return contains_any(frame.module, {"/libranksan", "/libtorch", "/libc10", "/vgpu/", "/libc.so", "/libpython",
                                       "/bin/python", "/lib-dynload/"}) ||
           contains_any(frame.file,
                        {"/usr/include/", "/usr/lib/", "/include/c++/", "/include/ranksan/", "/torch/include/"});
  }
  if (is_installed(frame)) {
    // Whole jobs are written there.
    if (contains_any(frame.file, {"-packages/torch/testing/"})) return false;
    return contains_any(frame.file, {"-packages/torch/", "-packages/lightning", "-packages/pytorch_lightning/",
                                     "-packages/accelerate/", "-packages/transformers/", "-packages/deepspeed/"});
  }
  if (job.origin != trace::Job::Origin::kWatched && looks_like_library(frame)) return true;
  // `<string>` is `python -c`, with which multiprocessing starts its children.
  return frame.file == "<string>" || install::is_own_python(frame.file) ||
         std::ranges::any_of(job.processes, [&](const trace::Process& process) {
           const std::string& library = process.start.python_library;
           return !library.empty() && frame.file.starts_with(library + "/");
         });
}

// Where a job is written inside a framework, as its own tests and commands are, the outermost file there is the job's.
// PyTorch's launchers, workers and threads are no such file.
void mark_job_in_framework(trace::Stack& stack) {
  const auto outermost = std::find_if(stack.rbegin(), stack.rend(), [](const trace::Frame& frame) {
    return frame.module.empty() && frame.line != 0 && is_installed(frame) && !install::is_own_python(frame.file) &&
           (!contains_any(frame.file, {"-packages/torch/"}) || frame.function == "<module>");
  });
  if (outermost == stack.rend()) return;
  for (trace::Frame& frame : stack) frame.user = frame.line != 0 && frame.file == outermost->file;
}

}  // namespace

const SourceFile& Resolver::source(const std::string& path) {
  auto found = sources_.find(path);
  if (found == sources_.end()) found = sources_.emplace(path, SourceFile::read(path)).first;
  return found->second;
}

trace::Stack Resolver::resolve(const trace::Job& job, const trace::Stack& recorded) {
  trace::Stack stack;
  for (const trace::Frame& frame : recorded) {
    if (frame.module.empty()) {
      // Beyond this, a forked child has its parent's frames.
      if (frame.function.ends_with("_bootstrap") && frame.file.ends_with("/multiprocessing/process.py")) break;
      stack.push_back(frame);
    } else {
      std::ranges::copy(symbolizer_.frames_at(frame.module, frame.offset), std::back_inserter(stack));
    }
  }
  // A job that is itself an installed package has no frame outside site-packages.
  const bool job_is_installed = std::ranges::all_of(stack, [&](const trace::Frame& frame) {
    return is_infrastructure(job, frame) || is_installed(frame) || frame.file.find("/bin/") != std::string::npos;
  });
  for (trace::Frame& frame : stack)
    frame.user = !is_infrastructure(job, frame) && (job_is_installed || !is_installed(frame));
  if (std::ranges::none_of(stack, &trace::Frame::user)) mark_job_in_framework(stack);
  for (trace::Frame& frame : stack) {
    if (!may_read(job, frame)) continue;
    // A framework's Python may hold the training loop. The loops in C++ headers are not the job's.
    if (frame.user || frame.module.empty()) frame.blocks = source(frame.file).blocks_around(frame.line, secrets_);
    if (frame.user) source(frame.file).quote(frame, secrets_);
  }
  return stack;
}

std::vector<trace::ResolvedSite> Resolver::resolve_new_sites(const trace::Job& job) {
  std::vector<trace::ResolvedSite> resolved;
  for (const auto& [id, frames] : job.sites) {
    if (!job.resolved_sites.contains(id)) resolved.push_back({id, resolve(job, frames)});
  }
  return resolved;
}

}  // namespace ranksan::symbols
