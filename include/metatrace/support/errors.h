#pragma once

#include <stdexcept>

namespace metatrace {

/// The base of every exception that the library throws on purpose.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// The real program would fail here: sizes disagree, a divisor is zero, a size overflows 64 bits.
class ShapeError : public Error {
public:
  using Error::Error;
};

/// The question is legal, but this library cannot answer it. The message says why.
class Unsupported : public Error {
public:
  using Error::Error;
};

/// The caller's text, file or arguments are malformed.
class InputError : public Error {
public:
  using Error::Error;
};

}  // namespace metatrace
