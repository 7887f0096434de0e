// The data from which reports draw a finding's picture.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "harness/findings/side.hpp"

namespace ranksan::findings {

/// The collectives of one group around the first disagreement. Ranks that did alike share a row.
struct AlignedCollectives {
  struct Cell {
    Operation operation;  ///< Empty where the ranks issued nothing, or it is no longer in the trace.
    bool completed = false;
    std::uint32_t step = 0;
    std::string file;
    int line = 0;
  };
  struct Row {
    std::vector<int> ranks;
    std::vector<Cell> cells;
  };
  std::string group;
  std::uint64_t first_sequence = 0;  ///< Of each row's first cell.
  std::uint64_t disagreement = 0;
  std::vector<Row> rows;
};

struct WaitGraph {
  struct Edge {
    std::vector<int> waiters;
    std::vector<int> awaited;  ///< Empty if every rank has arrived.
    Operation operation;
  };
  std::vector<Edge> edges;
  std::map<int, std::string> states;  ///< Of ranks that are waited for but do not wait, as in "idle" or "died".
};

struct DeviceMap {
  enum class Use { kTrains, kStray, kShared };
  struct Entry {
    int rank = 0;
    int gpu = 0;  ///< An index into `gpus`.
    Use use = Use::kTrains;
  };
  std::vector<trace::Gpu> gpus;  ///< `device` is the ordinal by which the first rank to see it knows it.
  std::vector<Entry> entries;
};

struct StreamLanes {
  struct Lane {
    std::string name;
    std::string work;  ///< As in "forward and backward".
  };
  struct Wait {
    int waiter = 0;  ///< Indices into `lanes`.
    int awaited = 0;
    int count = 0;
    bool crossing = false;  ///< It exists only because of the mismatch.
  };
  int rank = 0;
  std::vector<Lane> lanes;
  std::vector<Wait> waits;
};

struct ShardOverlap {
  std::vector<int> ranks;                  ///< At most 32 of the model's.
  std::vector<std::vector<double>> share;  ///< [a][b]: the part of a's samples that b had in the same epoch.
};

struct ReplicaHistory {
  struct Point {
    std::uint32_t step = 0;  ///< Zero: just after the model was built.
    int differing = 0;       ///< Parameters.
  };
  int parameters = 0;
  std::string first_parameter;
  std::vector<Point> points;
};

struct EpochOrders {
  struct Epoch {
    std::int64_t sampler_epoch = 0;
    std::uint64_t order = 0;  ///< A hash of its first indices.
  };
  std::vector<Epoch> epochs;
};

/// Two accesses to one thing, each on its own stream or rank, and the order that is missing between them.
struct UnorderedAccesses {
  struct Lane {
    std::string name;
    std::string access;
    std::string file;
    int line = 0;
  };
  Lane earlier;
  Lane later;
  std::string missing;
};

/// A table with a row for the ranks that did alike.
struct RankGrid {
  struct Cell {
    std::string text;
    bool faulty = false;
  };
  struct Row {
    std::vector<int> ranks;
    std::vector<Cell> cells;
  };
  std::string caption;
  std::vector<std::string> columns;
  std::vector<Row> rows;
};

/// Where each rank's time goes.
struct RankBars {
  struct Row {
    int rank = 0;
    std::vector<double> seconds;  ///< For each phase.
  };
  std::string caption;
  std::vector<std::string> phases;
  std::vector<Row> rows;
};

using Picture = std::variant<std::monostate, AlignedCollectives, WaitGraph, DeviceMap, StreamLanes, ShardOverlap,
                             ReplicaHistory, EpochOrders, UnorderedAccesses, RankGrid, RankBars>;

}  // namespace ranksan::findings
