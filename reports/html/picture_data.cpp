// Cuts each picture down to what fits on a screen, keeping the part that shows the fault.
#include <map>
#include <set>

#include "reports/html/data.hpp"
#include "reports/sides.hpp"
#include "reports/stacks.hpp"

namespace ranksan::reports {
namespace {

constexpr std::size_t kMostRows = 16;
constexpr std::size_t kMostNodes = 8;
constexpr std::size_t kMostColumns = 24;
constexpr std::size_t kWidestLabel = 200;

/// At most `most` items around the one at `focus`.
template <typename Item>
std::span<const Item> around(const std::vector<Item>& items, std::size_t focus, std::size_t most) {
  most = std::min(most, items.size());
  return std::span(items).subspan(std::min(focus - std::min(focus, most / 2), items.size() - most), most);
}

struct Node {
  std::set<int> ranks;
  std::set<int> awaited;
  std::string text;
  bool waits = false;
};

/// A node for each wait, and one for each state of the ranks that are only waited for.
std::vector<Node> nodes_of(const findings::WaitGraph& graph) {
  std::vector<Node> nodes;
  std::set<int> waiting;
  for (const auto& edge : graph.edges) {
    nodes.push_back({{edge.waiters.begin(), edge.waiters.end()},
                     {edge.awaited.begin(), edge.awaited.end()},
                     "waiting in " + describe(edge.operation),
                     true});
    waiting.insert(edge.waiters.begin(), edge.waiters.end());
  }
  std::map<std::string, std::set<int>> by_state;
  for (const auto& edge : graph.edges) {
    for (const int rank : edge.awaited) {
      const auto state = graph.states.find(rank);
      if (!waiting.contains(rank)) by_state[state == graph.states.end() ? "has not come" : state->second].insert(rank);
    }
  }
  for (auto& [state, ranks] : by_state) nodes.push_back({.ranks = std::move(ranks), .text = state});
  if (nodes.size() <= kMostNodes) return nodes;

  // A long chain keeps its two ends.
  const auto first = nodes.begin() + kMostNodes / 2;
  const auto last = nodes.end() - (kMostNodes / 2 - 1);
  Node middle{.text = "further waits, folded", .waits = true};
  for (auto node = first; node != last; ++node) {
    middle.ranks.merge(node->ranks);
    middle.awaited.merge(node->awaited);
  }
  nodes.insert(nodes.erase(first, last), std::move(middle));
  return nodes;
}

struct PictureData {
  const findings::Finding& finding;
  const std::string& directory;

  template <typename Ranks>
  bool blamed(const Ranks& ranks) const {
    return std::ranges::all_of(ranks, [&](int rank) { return std::ranges::binary_search(finding.ranks, rank); });
  }

  Json operator()(std::monostate) const { return nullptr; }

  Json operator()(const findings::AlignedCollectives& aligned) const {
    using Aligned = findings::AlignedCollectives;
    std::vector<const Aligned::Row*> rows;
    for (const Aligned::Row& row : aligned.rows) rows.push_back(&row);
    if (rows.size() > kMostRows) std::ranges::stable_partition(rows, [&](auto* row) { return blamed(row->ranks); });
    const auto cell_data = [&](const Aligned::Cell& cell) {
      return Json{{"what", shown(describe(cell.operation), kWidestLabel)},
                  {"completed", cell.completed},
                  {"step", cell.step},
                  {"place", shown(describe_place({.file = cell.file, .line = cell.line}, directory), kWidestLabel)}};
    };
    const auto row_data = [&](const Aligned::Row* row) {
      return Json{{"ranks", rank_ranges(row->ranks)},
                  {"blamed", blamed(row->ranks)},
                  {"cells", array_of(first_of(row->cells, kMostColumns), cell_data)}};
    };
    return {{"type", "collectives"},
            {"group", shown(aligned.group, kWidestLabel)},
            {"first", aligned.first_sequence},
            {"disagreement", aligned.disagreement},
            {"rows", array_of(first_of(rows, kMostRows), row_data)},
            {"omitted", rows.size() - std::min(rows.size(), kMostRows)}};
  }

  Json operator()(const findings::WaitGraph& graph) const {
    const std::vector<Node> nodes = nodes_of(graph);
    const auto node_data = [&](const Node& node) {
      std::vector<std::size_t> targets;
      for (std::size_t i = 0; i < nodes.size(); ++i) {
        const auto is_awaited = [&](int rank) { return node.awaited.contains(rank); };
        if (&nodes[i] != &node && std::ranges::any_of(nodes[i].ranks, is_awaited)) targets.push_back(i);
      }
      return Json{{"ranks", rank_ranges({node.ranks.begin(), node.ranks.end()})},
                  {"blamed", blamed(node.ranks)},
                  {"text", shown(node.text, kWidestLabel)},
                  {"waits", node.waits},
                  {"allArrived", node.waits && node.awaited.empty()},
                  {"targets", targets}};
    };
    return {{"type", "waits"}, {"nodes", array_of(nodes, node_data)}};
  }

  Json operator()(const findings::DeviceMap& map) const {
    using Use = findings::DeviceMap::Use;
    std::vector<std::map<Use, std::set<int>>> users(map.gpus.size());
    for (const auto& entry : map.entries) {
      if (entry.gpu >= 0 && entry.gpu < std::ssize(users)) users[entry.gpu][entry.use].insert(entry.rank);
    }
    const auto is_faulty = [&](std::size_t gpu) {
      return users[gpu].contains(Use::kStray) || users[gpu].contains(Use::kShared);
    };
    std::vector<std::size_t> order;
    for (std::size_t gpu = 0; gpu < users.size(); ++gpu) order.push_back(gpu);
    if (order.size() > kMostRows) std::ranges::stable_partition(order, is_faulty);

    const auto gpu_data = [&](std::size_t gpu) {
      static constexpr std::array kUses = {"trains", "stray", "shared"};
      return Json{{"device", map.gpus[gpu].device},
                  {"name", shown(map.gpus[gpu].name, kWidestLabel)},
                  {"uuid", shown(map.gpus[gpu].uuid, kWidestLabel)},
                  {"users", array_of(users[gpu], [](const auto& user) {
                     return Json{{"use", kUses.at(static_cast<std::size_t>(user.first))},
                                 {"ranks", rank_ranges({user.second.begin(), user.second.end()})}};
                   })}};
    };
    const auto omitted = std::span(order).subspan(std::min(order.size(), kMostRows));
    return {{"type", "devices"},
            {"gpus", array_of(first_of(order, kMostRows), gpu_data)},
            {"omitted", omitted.size()},
            {"omittedFaulty", std::ranges::count_if(omitted, is_faulty)}};
  }

  Json operator()(const findings::StreamLanes& streams) const {
    const auto lanes = first_of(streams.lanes, kMostRows);
    Json waits = Json::array();
    for (const auto& wait : first_of(streams.waits, kMostColumns)) {
      if (std::min(wait.waiter, wait.awaited) < 0 || std::max(wait.waiter, wait.awaited) >= std::ssize(lanes)) continue;
      waits.push_back(
          {{"waiter", wait.waiter}, {"awaited", wait.awaited}, {"count", wait.count}, {"crossing", wait.crossing}});
    }
    const auto lane_data = [](const findings::StreamLanes::Lane& lane) {
      return Json{{"name", shown(lane.name, kWidestLabel)}, {"work", shown(lane.work, kWidestLabel)}};
    };
    return {{"type", "streams"}, {"rank", streams.rank}, {"lanes", array_of(lanes, lane_data)}, {"waits", waits}};
  }

  Json operator()(const findings::ShardOverlap& overlap) const {
    return {{"type", "shards"}, {"ranks", overlap.ranks}, {"share", overlap.share}};
  }

  Json operator()(const findings::ReplicaHistory& history) const {
    using Point = findings::ReplicaHistory::Point;
    const auto parting = std::ranges::find_if(history.points, [](const Point& point) { return point.differing > 0; });
    const auto points = around(history.points, parting - history.points.begin(), kMostRows);
    const auto point_data = [](const Point& point) {
      return Json{{"step", point.step}, {"differing", point.differing}};
    };
    return {{"type", "replicas"},
            {"parameters", history.parameters},
            {"firstParameter", shown(history.first_parameter, kWidestLabel)},
            {"points", array_of(points, point_data)},
            {"omitted", history.points.size() - points.size()}};
  }

  Json operator()(const findings::EpochOrders& orders) const {
    const auto epochs = first_of(orders.epochs, kMostRows);
    // As text, since a script's numbers cannot hold 64 bits.
    const auto epoch_data = [](const findings::EpochOrders::Epoch& epoch) {
      return Json{{"samplerEpoch", std::to_string(epoch.sampler_epoch)}, {"order", std::to_string(epoch.order)}};
    };
    return {{"type", "epochs"},
            {"epochs", array_of(epochs, epoch_data)},
            {"omitted", orders.epochs.size() - epochs.size()}};
  }

  Json operator()(const findings::UnorderedAccesses& accesses) const {
    const auto lane_data = [&](const findings::UnorderedAccesses::Lane& lane) {
      return Json{{"name", shown(lane.name, kWidestLabel)},
                  {"access", shown(lane.access, kWidestLabel)},
                  {"place", shown(describe_place({.file = lane.file, .line = lane.line}, directory), kWidestLabel)}};
    };
    return {{"type", "unordered"},
            {"earlier", lane_data(accesses.earlier)},
            {"later", lane_data(accesses.later)},
            {"missing", shown(accesses.missing, kWidestLabel)}};
  }

  Json operator()(const findings::RankGrid& grid) const {
    using Grid = findings::RankGrid;
    std::vector<const Grid::Row*> rows;
    for (const Grid::Row& row : grid.rows) rows.push_back(&row);
    if (rows.size() > kMostRows) std::ranges::stable_partition(rows, [&](auto* row) { return blamed(row->ranks); });
    const auto label = [](const std::string& text) { return shown(text, kWidestLabel); };
    const auto cell_data = [&](const Grid::Cell& cell) {
      return Json{{"text", label(cell.text)}, {"faulty", cell.faulty}};
    };
    const auto row_data = [&](const Grid::Row* row) {
      return Json{{"ranks", rank_ranges(row->ranks)},
                  {"blamed", blamed(row->ranks)},
                  {"cells", array_of(first_of(row->cells, kMostColumns), cell_data)}};
    };
    return {{"type", "grid"},
            {"title", label(grid.caption)},
            {"columns", array_of(first_of(grid.columns, kMostColumns), label)},
            {"rows", array_of(first_of(rows, kMostRows), row_data)},
            {"omitted", rows.size() - std::min(rows.size(), kMostRows)}};
  }

  Json operator()(const findings::RankBars& bars) const {
    const auto row_data = [&](const findings::RankBars::Row& row) {
      return Json{
          {"ranks", rank_ranges({row.rank})}, {"blamed", blamed(std::array{row.rank})}, {"seconds", row.seconds}};
    };
    return {{"type", "bars"},
            {"title", bars.caption},
            {"phases", bars.phases},
            {"rows", array_of(first_of(bars.rows, kMostRows), row_data)},
            {"omitted", bars.rows.size() > kMostRows}};
  }
};

}  // namespace

Json picture_data(const findings::Finding& finding, const std::string& directory) {
  return std::visit(PictureData{finding, directory}, finding.picture);
}

}  // namespace ranksan::reports
