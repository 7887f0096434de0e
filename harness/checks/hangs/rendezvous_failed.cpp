#include <fmt/format.h>
#include <fmt/ranges.h>

#include "harness/checks/hangs/causes.hpp"
#include "harness/checks/hangs/rendezvous.hpp"
#include "harness/model/departures.hpp"
#include "harness/model/meetings.hpp"
#include "harness/model/nodes.hpp"

namespace ranksan::checks {
namespace {

using trace::Rendezvous;

// So many values fit in a headline.
constexpr std::size_t kMostNamed = 3;
enum Column { kRank, kSize, kAddress };

struct Fault {
  std::string message;
  std::string help;
  Column column = kRank;
  Meeting culprits;
};

/// As its launcher numbers it, where that is known.
int number_of(const Process& process) {
  const Rendezvous& it = *process.rendezvous;
  return std::max(it.launcher_port != 0 && process.start.rank >= 0 ? process.start.rank : it.rank, 0);
}

std::vector<int> numbers_of(const Meeting& processes) {
  std::set<int> numbers;
  for (const Process* process : processes) numbers.insert(number_of(*process));
  return {numbers.begin(), numbers.end()};
}

Meeting those_with(Meeting processes, auto test) {
  std::erase_if(processes, [&](const Process* it) { return !test(*it); });
  return processes;
}

auto split(const Meeting& processes, auto key) {
  std::map<decltype(key(*processes.front())), Meeting> classes;
  for (const Process* process : processes) classes[key(*process)].push_back(process);
  return classes;
}

int size_of(const Process& process) { return process.rendezvous->world_size; }
int claim_of(const Process& process) { return process.rendezvous->rank; }

/// As in "2 on rank 0, 3 on ranks 1-2".
std::string list(const auto& classes) {
  std::vector<std::string> parts;
  for (const auto& [value, processes] : classes) {
    if (parts.size() < kMostNamed)
      parts.push_back(fmt::format("{} on {}", value, describe_ranks(numbers_of(processes))));
  }
  return fmt::format("{}{}", fmt::join(parts, ", "), classes.size() > kMostNamed ? ", and more" : "");
}

std::optional<Fault> find_at_one_store(const Meeting& processes) {
  if (const auto sizes = split(processes, size_of); sizes.size() > 1) {
    const int launched = processes.front()->rendezvous->launched;
    const auto is_odd = [&](const Process& it) { return sizes.contains(launched) && size_of(it) != launched; };
    return Fault{"the ranks disagree on the world size: " + list(sizes),
                 "take the world size from the launcher's WORLD_SIZE on every rank", kSize,
                 those_with(processes, is_odd)};
  }
  for (const auto& [rank, claimants] : split(processes, claim_of)) {
    if (claimants.size() < 2) continue;
    return Fault{fmt::format("{} processes claim rank {} of {}", claimants.size(), rank, size_of(*claimants.front())),
                 "give each process its own rank in the whole job: the launcher's RANK, not LOCAL_RANK or a constant",
                 kRank, those_with(claimants, [](const Process& it) { return number_of(it) != claim_of(it); })};
  }
  return std::nullopt;
}

/// These need every process of the launcher to have come, since any that is missing may be late.
std::optional<Fault> find_in_whole_launch(const Meeting& meeting) {
  const Rendezvous& first = *meeting.front()->rendezvous;
  const auto all = [&](auto test) {
    return std::ranges::all_of(meeting, [&](const Process* it) { return test(*it->rendezvous); });
  };
  const auto claims = split(meeting, claim_of);
  if (std::ssize(meeting) != first.launched || claims.size() != meeting.size() ||
      !all([&](const Rendezvous& it) { return it.world_size == first.world_size && !it.host.empty(); })) {
    return std::nullopt;
  }
  // One host may have several names.
  const auto same_place = [&](const Rendezvous& it) {
    return it.port == first.port && (it.port != 0 || it.host == first.host);
  };
  if (first.world_size == first.launched && !all(same_place)) {
    return Fault{"the ranks look for each other at different addresses: " +
                     list(split(meeting, [](const Process& it) { return address_of(*it.rendezvous); })),
                 "choose the address once, before the ranks start, and give it to all of them", kAddress};
  }
  if (all([](const Rendezvous& it) { return it.unserved; })) {
    return Fault{
        fmt::format("nobody opens a store at {}: under torchrun, every rank expects the launcher's, on port {}",
                    address_of(first), first.launcher_port),
        "leave MASTER_PORT and init_method as the launcher sets them", kAddress};
  }
  // Processes of another launcher would have its store.
  const auto at_launcher = [](const Rendezvous& it) { return it.port != 0 && it.port == it.launcher_port; };
  if (first.world_size <= first.launched || !all(at_launcher)) return std::nullopt;
  const int absent = first.world_size - first.launched;
  return Fault{fmt::format("the world size is {}, but the launcher started {}, so nobody claims the other {}",
                           first.world_size, first.launched, absent == 1 ? "rank" : fmt::format("{} ranks", absent)),
               "take the world size from the launcher's WORLD_SIZE, or launch as many ranks as it says", kSize};
}

std::optional<Fault> find_fault(const Meeting& meeting) {
  const Meeting failed = those_with(meeting, [](const Process& it) { return has_failed(it) && !has_met(it); });
  if (const Meeting outside =
          those_with(failed, [](const Process& it) { return claim_of(it) >= size_of(it) && size_of(it) > 0; });
      !outside.empty()) {
    return Fault{
        fmt::format("a world of size {} has no {}", size_of(*outside.front()), describe_ranks(numbers_of(outside))),
        "take the rank and the world size from the launcher's RANK and WORLD_SIZE", kSize, outside};
  }
  for (const auto& [store, processes] : split(meeting, store_of)) {
    const Meeting claiming = those_with(processes, [](const Process& it) { return it.join.has_value(); });
    if (auto fault = !store.empty() && claiming.size() > 1 ? find_at_one_store(claiming) : std::nullopt) return fault;
  }
  const Meeting refused = those_with(failed, [](const Process& it) { return !it.rendezvous->holder.empty(); });
  if (refused.empty()) return find_in_whole_launch(meeting);
  const Rendezvous& first = *refused.front()->rendezvous;
  const bool is_rank = first.rank >= 0;
  return Fault{fmt::format("{} cannot open the store: port {} is in use by {}",
                           is_rank ? describe_ranks(numbers_of(refused)) : "the launcher", first.port, first.holder),
               "choose another port, as torchrun's --standalone does, or end what holds this one", kAddress,
               is_rank ? refused : Meeting()};
}

RankGrid draw(const Meeting& meeting, const Fault& fault) {
  RankGrid grid{"What each process asked for", {"Claims rank", "World size", "Store"}};
  for (const Process* process : meeting) {
    const Rendezvous& it = *process->rendezvous;
    if (it.rank < 0) continue;
    RankGrid::Row row{
        {number_of(*process)},
        {{std::to_string(it.rank)}, {it.world_size > 0 ? std::to_string(it.world_size) : ""}, {address_of(it)}}};
    row.cells[fault.column].faulty = fault.culprits.empty() || std::ranges::count(fault.culprits, process) > 0;
    grid.rows.push_back(std::move(row));
  }
  std::ranges::sort(grid.rows, {}, &RankGrid::Row::ranks);
  return grid;
}

Finding describe(const trace::Job& job, const Meeting& meeting, const Fault& fault) {
  Finding finding{&kRendezvousFailed, fault.message, fault.help, {}, numbers_of(fault.culprits)};
  for (const Process* process : meeting) {
    const Rendezvous& it = *process->rendezvous;
    if (it.rank < 0) continue;
    const Collective* waits = unanswered(*process);
    const bool is_past = waits != nullptr && waits->signature.op != trace::Op::kCreateGroup;
    const char* role = !it.holder.empty()                                 ? "could not open the store"
                       : waits != nullptr && !is_past && waits->pending() ? "waits for the group to form"
                                                                          : "asked for the group";
    locate(finding, number_of(*process), job.stack(it.site), {role});
    if (is_past)
      locate(finding, number_of(*process), job.stack(waits->site), {"waits in {operation}", call_of(*waits)});
    finding.hangs |= waits != nullptr && !process->gone && job.elapsed(process->last_active) >= kSettleTime;
  }
  if (RankGrid grid = draw(meeting, fault); !grid.rows.empty()) finding.picture = std::move(grid);
  return finding;
}

std::optional<StuckWorld> give_up(const trace::Job& job, const std::vector<trace::RankTable>& worlds,
                                  const FailedRendezvous& failure) {
  StuckWorld all;
  for (const trace::RankTable& table : worlds) {
    if (!failure.concerns(table)) continue;
    const auto stuck = give_up_forming(World(job, table));
    if (!stuck) return std::nullopt;
    std::ranges::copy(stuck->waiters, std::back_inserter(all.waiters));
    std::ranges::copy(stuck->unmoved, std::back_inserter(all.unmoved));
  }
  if (!all.unmoved.empty()) all.waiters.clear();
  return all;
}

// A launcher or a script may try again, as on another port.
bool was_made_up_for(const trace::Job& job, const Meeting& meeting) {
  const auto is_later = [&](const Process& it) {
    return it.start.time > meeting.back()->rendezvous->time && has_met(it);
  };
  return std::ranges::all_of(meeting, [](const Process* it) { return it->gone.has_value(); }) &&
         (!job.end || job.has_succeeded()) && std::ranges::any_of(job.processes, is_later);
}

class RendezvousFailed : public CauseCheck {
 public:
  RendezvousFailed() : CauseCheck(&kRendezvousFailed) {}
  Coverage coverage(const World& world, Measures& measures) const override {
    if (world.size() == 0) return not_applicable("no process group was seen");
    measures["ranks_met"] = std::ranges::count_if(world.ranks(), [&](int rank) { return has_met(world[rank]); });
    return checked(fmt::format("ranks that came: {} of {}", world.ranks().size(), world.size()));
  }
};

}  // namespace

std::optional<FailedRendezvous> find_failed_rendezvous(const trace::Job& job,
                                                       const std::vector<trace::RankTable>& worlds) {
  std::optional<FailedRendezvous> found;
  for (const Meeting& meeting : unfinished_meetings(job)) {
    const auto fault = find_fault(meeting);
    if (!fault) continue;
    Finding finding = describe(job, meeting, *fault);
    finding.recovered = was_made_up_for(job, meeting);
    if (finding.recovered) finding.notes.emplace_back("the job was restarted after this");
    if (!found)
      found.emplace(std::move(finding));
    else if (finding.hangs || finding.severity() < found->finding.severity())
      found->finding = std::move(finding);
    found->processes.insert(meeting.begin(), meeting.end());
  }
  if (found && found->finding.hangs) found->stuck = give_up(job, worlds, *found);
  return found;
}

Finding trace_to_rendezvous(const World& world, const Stall& stall, Finding symptom) {
  const auto has_not_met = [&](int rank) { return world[rank].rendezvous && !has_met(world[rank]); };
  if (!std::ranges::all_of(world.ranks(), has_not_met) || has_vanished_node(world.job()) ||
      !describe_absent_nodes(world.job(), {}).empty()) {
    return symptom;
  }
  Meeting meeting;
  for (const int rank : world.ranks()) meeting.push_back(&world[rank]);
  const auto addresses = split(meeting, [](const Process& it) {
    const Rendezvous& own = *it.rendezvous;
    return is_loopback(own.host) ? fmt::format("port {} of {}", own.port, it.start.host) : address_of(own);
  });
  const Nanos seconds = stall.duration / trace::kSecond;
  if (!stall.stalled.empty() && std::ranges::none_of(stall.stalled, [&](int rank) { return world.has(rank); })) {
    symptom.message = fmt::format("{} of {} did not come in {} s, so the group has not formed",
                                  describe_ranks(stall.stalled), world.size(), seconds);
    symptom.help = "start as many ranks as the world size says, and give them all one address";
  } else if (stall.stalled.empty() && addresses.size() > 1) {
    symptom.message =
        fmt::format("the group did not form in {} s, and the ranks look for it at different addresses: {}", seconds,
                    list(addresses));
    symptom.help = "give every rank the address of rank 0's machine";
  } else {
    return symptom;
  }
  symptom.kind = &kRendezvousFailed;
  for (const int rank : world.ranks()) {
    if (stall.waits.contains(rank) && stall.waits.at(rank).collective->signature.op != trace::Op::kCreateGroup)
      locate(symptom, world, rank, world[rank].rendezvous->site, {"asked for the group"});
  }
  return symptom;
}

const Kind kRendezvousFailed{
    .name = "rendezvous-failed",
    .severity = Severity::kError,
    .meaning = "The group cannot form.",
    .explanation =
        "Ranks meet through a store. Each must have the same address and world size, and a rank of its own.\n"
        "Otherwise they wait for the store's timeout, which is 10 or 30 minutes.\n\n"
        "RankSan reports it at once where it is proved, and brings that timeout forward. A rank that is missing may\n"
        "only be late, unless every process of the launcher has come. Such a wait is treated as any other stall.",
    .help = "Take the rank, the world size and the address from the launcher's variables.",
    .measures = {"ranks_met"},
    .stops_job = true,
    .needs_peers = false};

std::unique_ptr<Check> make_rendezvous_failed_check() { return std::make_unique<RendezvousFailed>(); }

}  // namespace ranksan::checks
