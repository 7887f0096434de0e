#include "harness/trace/codec.hpp"

#include <nlohmann/json.hpp>
#include <utility>

namespace ranksan::trace {

template <typename Item>
void to_json(nlohmann::json& json, const SharedList<Item>& list) {
  json = list.items();
}
template <typename Item>
void from_json(const nlohmann::json& json, SharedList<Item>& list) {
  list = json.get<std::vector<Item>>();
}

// A field that an older trace lacks keeps its default.
#define STORED NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT
STORED(Progress, forwards, backwards, pass, batches)
STORED(Block, line, loop, header)
STORED(Frame, file, line, function, module, offset, user, blocks, excerpt_line, excerpt)
STORED(Start, time, pid, parent, host, torch_version, python_library, rank, world_size, rendezvous)
STORED(Site, id, frames)
STORED(Join, rank, world_size, rendezvous)
STORED(Group, id, name, generation, ranks, size, backend, device, site, time)
STORED(GroupSeries, id, name, generation, ranks, size, backend, device, site, time, count, name_step, rank_step)
STORED(GroupDestroyed, id, site, time, progress)
STORED(Gpu, device, uuid, name)
STORED(Context, device, site, time)
STORED(Stream, device, site)
STORED(Model, id, wrapper, peers, parameters, devices, site)
STORED(Origin, what, site, progress, after_model)
STORED(Pass, id, loader, shuffles, seed, epoch, shards, shard, site, loader_site, sampler_site, progress)
STORED(PassOrder, pass, hash, indices, ascending)
STORED(PassExhausted, pass, batches, progress)
STORED(Samples, model, progress, site, rows)
STORED(Digest, model, backwards, collectives, local_steps, closing, site, parameters)
STORED(GradientStream, model, parameter, forward_stream, accumulate_stream, site)
STORED(Exit, how, text, site, time, progress)
STORED(Finish, time, status)
STORED(Gap, reason)
STORED(Launch, time, command, directory, virtual_gpus, stall_timeout, share_gpu, host, nodes, node_rank)
STORED(ResolvedSite, id, frames)
STORED(Gone, pid, time, wait_status)
STORED(Thread, pid, tid, name, python, native)
STORED(Inspection, pid, time, cpu_share, io_bytes_per_second, stopped, threads, missing)
STORED(PassTrained, pass, progress)
STORED(Unsupported, what)
STORED(KernelName, id, name)
STORED(GpuMemory, pid, time, uuid, bytes)
STORED(CuptiLost, reason)
STORED(Notice, text)
STORED(End, how, time, status)
#undef STORED

void to_json(nlohmann::json& json, const CuptiAttached&) { json = nlohmann::json::object(); }
void from_json(const nlohmann::json&, CuptiAttached&) {}

namespace {

template <std::size_t... Types>
std::optional<Fact> convert(std::uint32_t type, const nlohmann::json& json, std::index_sequence<Types...>) {
  std::optional<Fact> fact;
  ((type == Types ? void(fact = json.get<std::variant_alternative_t<Types, Fact>>()) : void()), ...);
  return fact;
}

}  // namespace

std::vector<std::uint8_t> encode(const Fact& fact) {
  return nlohmann::json::to_msgpack(std::visit([](const auto& value) { return nlohmann::json(value); }, fact));
}

std::optional<Fact> decode(std::uint32_t type, std::span<const std::uint8_t> bytes) {
  return convert(type, nlohmann::json::from_msgpack(bytes.begin(), bytes.end()),
                 std::make_index_sequence<std::variant_size_v<Fact>>());
}

}  // namespace ranksan::trace
