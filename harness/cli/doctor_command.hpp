#pragma once

namespace ranksan::cli {

/// Exits with kClean if jobs can be watched here, even with limits, and with kWrongUse if none can.
int doctor(bool as_json);

}  // namespace ranksan::cli
