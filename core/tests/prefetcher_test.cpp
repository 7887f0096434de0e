#include "prefetcher.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <random>
#include <stdexcept>

namespace ranksan::detail {
namespace {

TEST(Prefetcher, KeepsOrderAndItsWindowAndStopsAtAnyPoint) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const auto pick = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
    const int first = pick(0, 5), end = first + pick(0, 30), stop = pick(first, end), window = pick(1, 8);
    const int broken = pick(0, 40);
    std::atomic<int64_t> asked_for = first;
    Prefetcher<int64_t> prefetcher(
        [&](int /*worker*/, int64_t number) {
          EXPECT_LT(number, asked_for + window);
          EXPECT_LT(number, end);
          if (number % 3 == 0) std::this_thread::yield();
          if (number == broken) throw std::range_error("planted");
          return number * 7;
        },
        first, end, /*workers=*/pick(1, 4), window);
    for (int number = first; number < stop; ++number) {
      ++asked_for;
      if (number == broken) {
        EXPECT_THROW(prefetcher.take(), std::range_error);
      } else {
        EXPECT_EQ(prefetcher.take(), number * 7);
      }
    }
  }
}

TEST(Prefetcher, WorksAheadOfTheConsumerAndInParallel) {
  std::latch all_busy(4);
  Prefetcher<int> prefetcher(
      [&](int worker, int64_t /*number*/) {
        all_busy.arrive_and_wait();
        return worker;
      },
      0, 3, /*workers=*/3, /*window=*/3);
  all_busy.arrive_and_wait();
  EXPECT_EQ((1 << prefetcher.take()) + (1 << prefetcher.take()) + (1 << prefetcher.take()), 0b111);
}

}  // namespace
}  // namespace ranksan::detail
