#include "metatrace/serialize/call.h"

#include <iostream>

int main() {
  metatrace::CallOracle oracle;
  for (std::string line; std::getline(std::cin, line);) std::cout << oracle.answer(line) << std::endl;
}
