#include "common/program.hpp"

#include <CLI/CLI.hpp>
#include <iostream>
#include <string>

namespace scenario {

int run(int argc, char** argv, const std::function<void(Variant)>& train, const std::vector<Option>& options) {
  CLI::App app("One rank of a RankSan scenario.");
  std::string variant;
  app.add_option("--variant", variant, "The code to run")->required()->check(CLI::IsMember({"bug", "fixed"}));
  for (const Option& option : options) {
    if (bool* const* flag = std::get_if<bool*>(&option.value)) {
      app.add_flag(option.name, **flag, option.help);
    } else {
      app.add_option(option.name, *std::get<int*>(option.value), option.help)->check(CLI::NonNegativeNumber);
    }
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  try {
    train(variant == "bug" ? Variant::bug : Variant::fixed);
  } catch (const std::exception& error) {
    std::cerr << "error: " + std::string(error.what()) + '\n';  // One write, as the ranks share the stream.
    return 1;
  }
  return 0;
}

}  // namespace scenario
