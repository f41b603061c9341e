#pragma once

// A message as bytes. They name a host storage by its key, and its descriptor travels beside them.

#include "loans.h"
#include "metatrace/sharing/message.h"

namespace metatrace::sharing {

using Storages = std::vector<std::shared_ptr<SharedStorage>>;

/// An encoded message. Unless it is marked as sent, it takes back the references that it added.
struct Parcel {
  Parcel() = default;
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;
  ~Parcel();

  std::string bytes;
  /// Those whose descriptors must go along.
  Storages unnamed;
  Storages named;
  std::vector<LoanCounter> loans;
  bool isSent = false;
};

void encode(const Message& message, const Options& options, Parcel& parcel);
/// The storages whose descriptors came must be alive.
Message decode(std::string_view bytes, const Options& options);

}  // namespace metatrace::sharing
