#pragma once

#include <gmock/gmock.h>

#include <string>

#include "ranksan/error.hpp"

/// GoogleMock's ThrowsMessage runs a failing statement twice, which would put a rank out of step.
template <class Exception, class Statement>
std::string message_of(const Statement& statement) {
  try {
    statement();
  } catch (const Exception& exception) {
    return exception.what();
  }
  return "(nothing was thrown)";
}

/// The statement must throw a ranksan::Error whose message holds `text`.
#define EXPECT_ERROR(text, ...) \
  EXPECT_THAT(message_of<ranksan::Error>([&] { static_cast<void>(__VA_ARGS__); }), testing::HasSubstr(text))
