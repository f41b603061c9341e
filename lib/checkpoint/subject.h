#pragma once

#include "metatrace/support/errors.h"

#include <string>

namespace metatrace::checkpoint {

/// An error that already says what it is about.
class NamedError : public InputError {
public:
  using InputError::InputError;
};

/// A value is beyond the range of the dtype that it is converted to. Whoever knows its tensor adds the key.
class OutOfRange : public NamedError {
public:
  using NamedError::NamedError;
};

/// Runs `work`, and starts the message of its InputError with `subject`.
template <class Work>
decltype(auto) about(std::string_view subject, const Work& work) {
  try {
    return work();
  } catch (const NamedError&) {
    throw;
  } catch (const InputError& error) {
    throw InputError(std::string(subject) + ": " + error.what());
  }
}

/// The same for a file, which is the outermost subject. So a failed write is not blamed on the file that is being read.
template <class Work>
decltype(auto) aboutFile(std::string_view path, const Work& work) {
  try {
    return about(path, work);
  } catch (const NamedError&) {
    throw;
  } catch (const InputError& error) {
    throw NamedError(error.what());
  }
}

}  // namespace metatrace::checkpoint
