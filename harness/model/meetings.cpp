#include "harness/model/meetings.hpp"

#include <fmt/format.h>

#include "harness/model/departures.hpp"

namespace ranksan::model {
namespace {

bool is_held_up(const Process& process) {
  return !has_met(process) && (unanswered(process) != nullptr || has_failed(process));
}

Nanos end_of(const Process& process) { return process.gone ? process.gone->time : INT64_MAX; }

}  // namespace

bool has_met(const Process& process) {
  return process.dropped || std::ranges::any_of(process.collectives, [](const Collective& it) {
           return it.completed() && it.signature.op != trace::Op::kCreateGroup;
         });
}

const Collective* unanswered(const Process& process) {
  if (process.collectives.empty() || has_met(process)) return nullptr;
  const Collective& last = process.collectives.back();
  // A process that catches the error may try again, or go on alone.
  return last.pending() || (last.failed && has_failed(process)) ? &last : nullptr;
}

bool is_loopback(const std::string& host) {
  return host == "localhost" || host.starts_with("127.") || host == "::1" || host == "0.0.0.0";
}

std::string address_of(const trace::Rendezvous& rendezvous) {
  return rendezvous.port == 0 ? rendezvous.host : fmt::format("{}:{}", rendezvous.host, rendezvous.port);
}

std::string store_of(const Process& process) {
  const trace::Rendezvous& it = *process.rendezvous;
  if (it.host.empty() || (it.port != 0 && !is_loopback(it.host))) return address_of(it);
  return fmt::format("{} on node {}", it.port != 0 ? std::to_string(it.port) : it.host, process.node);
}

std::vector<Meeting> unfinished_meetings(const trace::Job& job) {
  std::map<std::pair<std::size_t, int>, const Process*> latest;
  for (const Process& process : job.processes) {
    if (!process.rendezvous) continue;
    const Process*& known = latest[{process.node, process.start.pid}];
    if (known == nullptr || known->rendezvous->time < process.rendezvous->time) known = &process;
  }
  std::map<std::string, Meeting> by_origin;
  for (const auto& [pid, process] : latest) {
    const std::string& launch = process->rendezvous->launch;
    const std::string origin = !launch.empty() ? launch : store_of(*process);
    // One that has left counts only towards the launcher's number.
    if (is_held_up(*process) || (!launch.empty() && process->gone))
      by_origin[origin.empty() ? fmt::format("{} {}", pid.first, pid.second) : origin].push_back(process);
  }

  // A script may run one job after another in the same way.
  std::vector<Meeting> meetings;
  for (auto& [origin, processes] : by_origin) {
    std::ranges::sort(processes, {}, [](const Process* it) { return it->start.time; });
    Nanos end = INT64_MIN;
    for (const Process* process : processes) {
      if (process->start.time > end) meetings.emplace_back();
      meetings.back().push_back(process);
      end = std::max(end, end_of(*process));
    }
  }
  std::erase_if(meetings, [](const Meeting& meeting) {
    return std::ranges::none_of(meeting, [](const Process* it) { return is_held_up(*it); });
  });
  return meetings;
}

}  // namespace ranksan::model
