// The detector against a model that keeps every byte of every access, and every edge between them.
#include <gtest/gtest.h>

#include <algorithm>
#include <bitset>
#include <random>

#include "harness/races/detector.hpp"

namespace ranksan::races {
namespace {

using Memory = Detector::Memory;

constexpr Address kBase = 4096;
constexpr std::int64_t kSize = 256;
using Bytes = std::bitset<2 * kSize>;

struct View {
  Region region;
  Bytes bytes;
};

View random_view(std::mt19937& random, std::int64_t first = 0) {
  while (true) {
    const std::int64_t element = 1 << random() % 3, begin = static_cast<std::int64_t>(random() % kSize);
    std::vector<std::int64_t> sizes(random() % 4), strides, offsets = {begin};
    for (std::int64_t& size : sizes) {
      size = static_cast<std::int64_t>(1 + random() % 5);
      strides.push_back(static_cast<std::int64_t>(random() % 25));
      for (const std::int64_t offset : std::vector(offsets)) {
        for (std::int64_t index = 1; index < size; ++index)
          offsets.push_back(offset + index * strides.back() * element);
      }
    }
    if (std::ranges::max(offsets) + element > kSize) continue;
    View view{{kBase + first + begin, element, sizes, strides}};
    for (const std::int64_t offset : offsets) {
      for (std::int64_t byte = 0; byte < element; ++byte) view.bytes.set(first + offset + byte);
    }
    return view;
  }
}

TEST(Regions, MeetExactlyWhereTheyShareAByte) {
  std::mt19937 random(1);
  int interleaved = 0;
  for (int round = 0; round < 20000; ++round) {
    const View a = random_view(random), b = random_view(random);
    ASSERT_EQ(a.region.meets(b.region), (a.bytes & b.bytes).any()) << round;
    ASSERT_TRUE(!a.region.covers(b.region) || (a.bytes & b.bytes) == b.bytes) << round;
    ASSERT_EQ(a.region.somewhere().meets(b.region), b.region.covers(a.region)) << round;
    interleaved += a.region.begin() < b.region.begin() && b.region.end() < a.region.end() && !a.region.meets(b.region);
  }
  EXPECT_GT(interleaved, 500);
}

TEST(Regions, OfAHugeMatrixAreToldApartByColumn) {
  constexpr std::int64_t kRows = 1LL << 36;
  const auto columns = [](Address first, std::int64_t count, std::int64_t row_step = 1) {
    return Region(4 * first, 4, std::vector{kRows / row_step, count}, std::vector<std::int64_t>{100 * row_step, 1});
  };
  EXPECT_FALSE(columns(0, 50).meets(columns(50, 50)));
  EXPECT_FALSE(columns(0, 50).meets(columns(50, 50, 3)));
  EXPECT_TRUE(columns(0, 51).meets(columns(50, 50)));
}

/// Each thing that a stream or the host does is a node, which holds the set of all nodes before it.
class Model {
 public:
  static constexpr int kStreams = 5;  // Two defaults, two that block, and one that does not.
  static constexpr int kHost = kStreams;
  using Nodes = std::bitset<512>;

  static int device_of(int stream) { return stream == 1 ? 1 : 0; }
  static Stream stream(int index) { return {index < 2 ? 0 : static_cast<std::uint64_t>(index), device_of(index)}; }

  /// Makes a node, and returns it with all before it.
  Nodes& step(int line) {
    Nodes& nodes = latest[line];
    nodes |= latest[kHost];
    if (line == 0) nodes |= latest[2] | latest[3];
    if (line == 2 || line == 3) nodes |= latest[0];
    return nodes.set(++count);
  }

  struct Past {
    Bytes bytes;
    bool writes;
    int line;
  };
  bool races(std::size_t node, const Past& access) const {
    const Past& earlier = accesses.at(node);
    return !latest[access.line][node] && (earlier.writes || access.writes) && (earlier.bytes & access.bytes).any();
  }

  std::array<Nodes, kStreams + 1> latest;
  std::map<Event, Nodes> events;
  std::map<std::size_t, Past> accesses;
  std::uint32_t count = 0;
};

TEST(Detector, FindsExactlyTheRacesOfTheModel) {
  int races = 0, ordered_conflicts = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    Model model;
    Detector detector;
    for (const int stream : {2, 3, 4}) detector.order.create(stream, 0, stream != 4);
    detector.add({kBase, kSize}, Memory::kDevice);
    detector.add({kBase + kSize, kSize}, Memory::kPinned);
    for (int step = 0; step < 200; ++step) {
      const int line = static_cast<int>(random() % Model::kStreams);
      const Stream stream = Model::stream(line);
      const Event event = random() % 3;
      const unsigned choice = random() % 100;
      if (choice < 15) {
        detector.order.record(event, stream);
        model.events[event] = model.step(line);
      } else if (choice < 30) {
        detector.order.wait(stream, event);
        model.step(line) |= model.events[event];
      } else if (choice < 32) {
        detector.order.synchronize(stream);
        model.latest[Model::kHost] |= model.step(line);
      } else if (choice < 34) {
        detector.order.synchronize_event(event);
        model.latest[Model::kHost] |= model.events[event];
      } else if (choice < 35) {
        detector.order.synchronize_device(stream.device);
        for (int other = 0; other < Model::kStreams; ++other) {
          if (Model::device_of(other) == stream.device) model.latest[Model::kHost] |= model.latest[other];
        }
      } else if (choice < 37) {
        detector.order.poll(event);
      } else {
        const bool on_host = choice < 45;
        const View view = choice > 96 ? View{{kBase, kSize}, Bytes().set() >> kSize}
                                      : random_view(random, on_host || random() % 2 == 0 ? kSize : 0);
        const Model::Past past{view.bytes, random() % 3 == 0, on_host ? Model::kHost : line};
        model.step(past.line);
        const Access access{
            view.region, past.writes, {.site = model.count}, on_host ? Stamp() : detector.order.issue(stream)};
        for (const Race& race : on_host ? detector.access_on_host(access) : detector.access(access)) {
          ASSERT_TRUE(model.races(race.earlier.label.site, past)) << "false race, seed " << seed << ", step " << step;
          const int awaited = model.accesses.at(race.earlier.label.site).line;
          model.latest[past.line] |= on_host ? model.step(awaited) : model.latest[awaited];
          ++races;
        }
        for (const auto& [node, earlier] : model.accesses) {
          ASSERT_FALSE(model.races(node, past)) << "missed race, seed " << seed << ", step " << step;
          ordered_conflicts += earlier.line != past.line && earlier.writes && (earlier.bytes & past.bytes).any();
        }
        model.accesses[access.label.site] = past;
      }
    }
  }
  EXPECT_GT(races, 1000);
  EXPECT_GT(ordered_conflicts, 2 * races);
}

class Reuse : public testing::Test {
 protected:
  static constexpr Stream kMain{0}, kSide{7};

  Reuse() {
    detector.order.create(kSide.handle, 0, false);
    detector.reuse(block, {1, kSide});
    use(kSide, block, true);
    wait(kMain, kSide);
  }
  std::vector<Race> use(Stream stream, const Region& region, bool writes, Label label = {}) {
    return detector.access({region, writes, label, detector.order.issue(stream)});
  }
  void wait(Stream waiter, Stream awaited) {
    detector.order.record(1, awaited);
    detector.order.wait(waiter, 1);
  }
  std::vector<Race> write_as_next_owner(const Region& region) {
    detector.reuse(region, {2, kSide});
    return use(kSide, region, true);
  }

  const Region block{kBase, 64};
  Detector detector;
};

TEST_F(Reuse, RacesWithAnotherStreamsUseThroughOwnersThatNeverWrote) {
  use(kMain, block, false);
  detector.reuse({kBase, 16}, {3, kSide});
  detector.reuse({kBase + 8, 100}, {4, kSide});
  EXPECT_TRUE(use(kSide, {kBase + 8, 100}, false).empty());
  const auto races = write_as_next_owner({kBase + 32, 8});
  ASSERT_EQ(races.size(), 1U);
  EXPECT_TRUE(races[0].reused && !races[0].earlier.writes);
  EXPECT_EQ(races[0].made.site, 1U);
}

TEST_F(Reuse, IsSafeAfterRecordStreamOrAWaitOrBesideTheBytesInUse) {
  use(kMain, {kBase, 32}, false);
  EXPECT_TRUE(write_as_next_owner({kBase + 32, 32}).empty());
  detector.record_stream(kBase, kMain);
  EXPECT_TRUE(write_as_next_owner(block).empty());
  wait(kMain, kSide);
  use(kMain, block, false);
  wait(kSide, kMain);
  EXPECT_TRUE(write_as_next_owner(block).empty());
}

TEST_F(Reuse, TrustsAPollingThreadOnlyWithWhatItKeeps) {
  for (const bool kept : {true, false}) {
    use(kMain, block, false, {.kept_until_polled = kept});
    detector.order.record(2, kMain);
    detector.order.poll(2);
    EXPECT_EQ(write_as_next_owner(block).empty(), kept);
    wait(kMain, kSide);
  }
}

TEST_F(Reuse, RacesWhereTheNextOwnerIsFirstWrittenOnAnotherStream) {
  use(kSide, block, false);
  detector.record_stream(kBase, kSide);
  detector.reuse(block, {2, kSide});
  EXPECT_EQ(use(kMain, block, true).size(), 1U);
}

TEST_F(Reuse, AndViewsKeepTheMemoryBoundedWithoutAnySynchronization) {
  std::mt19937 random(1);
  const Region table(kBase + 4096, 1 << 20);
  detector.add(table, Memory::kDevice);
  std::size_t most = 0;
  for (int step = 0; step < 40000; ++step) {
    write_as_next_owner({kBase + static_cast<Address>(random() % 8) * 64, 64 << random() % 3});
    use(kSide, {table.begin() + step, 8}, false);
    most = std::max(most, detector.size());
  }
  EXPECT_LT(most, 2 * History::kMostViews + 100);
  detector.remove(table);
  EXPECT_LT(detector.size(), 40U);
}

TEST(Detector, ConfirmsAHostsViewOnlyIfItWasNeverSafeToRead) {
  for (const bool synchronizes : {true, false}) {
    Detector detector;
    const Region pinned(kBase, 8);
    detector.add(pinned, Memory::kPinned);
    detector.access({pinned, true, {}, detector.order.issue({})});
    const Race race = detector.peek_on_host({pinned}).value();
    if (synchronizes) detector.order.synchronize({});
    detector.access({pinned, true, {}, detector.order.issue({})});
    EXPECT_EQ(detector.confirm(race), !synchronizes);
  }
}

}  // namespace
}  // namespace ranksan::races
