#include "metatrace/serialize/call.h"

#include "commands.h"

#include <iostream>

namespace metatrace::cli {

ExitStatus runCall() {
  std::ios::sync_with_stdio(false);
  CallOracle oracle;
  for (std::string line; std::getline(std::cin, line);)
    if (line.find_first_not_of(" \t\r") != std::string::npos) writeOutput(oracle.answer(line) + "\n");
  return Done;
}

}  // namespace metatrace::cli
