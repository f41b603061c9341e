#include "metatrace/analysis/memory.h"
#include "metatrace/frontends/model.h"
#include "metatrace/symbolic/printer.h"

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const metatrace::Inference inference = metatrace::propagate(metatrace::loadModel(argv[1]));
  std::cout << toString(metatrace::estimateMemory(inference).peakBytes) << '\n';
}
