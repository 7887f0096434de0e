#pragma once

#include <gmock/gmock.h>

#include "ranksan/error.hpp"

/// The statement must throw a ranksan::Error whose message holds `text`.
#define EXPECT_ERROR(text, ...) \
  EXPECT_THAT([&] { static_cast<void>(__VA_ARGS__); }, testing::ThrowsMessage<ranksan::Error>(testing::HasSubstr(text)))
