#pragma once

// Where descriptors wait when their message goes by another way. A thread serves them on a socket in Linux's abstract
// namespace, which has no file and ends with the process.

#include "codec/codec.h"

namespace metatrace::sharing {

struct Ticket {
  std::string address;
  std::string number;
};

Ticket deposit(Storages storages);
/// Empty if the process is gone, or the ticket was used.
Storages withdraw(const Ticket& ticket, const Options& options);

}  // namespace metatrace::sharing
