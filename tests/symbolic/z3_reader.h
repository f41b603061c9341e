#pragma once

// Reads Python expressions into Z3, with no help from the engine's parser.

#include <string>

namespace metatrace::test {

enum class Verdict { Holds, Fails, Unknown };

/// Whether the Python condition `claim` is true for all integers that satisfy `given`. Every name is an integer, and
/// floats are read as exact rationals. With a `bound`, only integers of at most that magnitude are tried.
Verdict checkWithZ3(const std::string& claim, const std::string& given, int bound = 0);

}  // namespace metatrace::test
