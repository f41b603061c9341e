#pragma once

// CUDA memory and events must outlive what other processes made of their handles. So each send sets a counter in shared
// host memory, and holds on until the receiver has cleared it.

#include "metatrace/sharing/storage.h"

#include <atomic>

namespace metatrace::sharing {

struct LoanCounter {
  std::shared_ptr<SharedStorage> page;
  uint32_t slot;

  std::atomic_ref<uint32_t> value() const { return std::atomic_ref(static_cast<uint32_t*>(page->data())[slot]); }
};

/// Holds `lent` until the counter is cleared.
LoanCounter lend(std::shared_ptr<const void> lent);

/// Clears the counter with its last copy, but not in a forked child. Throws InputError if the slot is not in the page.
std::shared_ptr<void> borrow(LoanCounter counter);

}  // namespace metatrace::sharing
