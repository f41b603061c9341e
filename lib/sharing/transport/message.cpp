#include "transport/frames.h"
#include "transport/header.h"

namespace metatrace::sharing {

Outgoing::Outgoing(const Message& message, const Options& options) : parcel_(std::make_unique<Parcel>()) {
  parcel_->bytes = headerFor({});
  encode(message, options, *parcel_);
}

Outgoing::~Outgoing() = default;

void Outgoing::send(int socket, const Options& options) && {
  checkPeer(socket);
  writeFrame(socket, parcel_->bytes, parcel_->unnamed, options);
  parcel_->isSent = true;
}

void send(int socket, const Message& message, const Options& options) {
  checkPeer(socket);
  Outgoing(message, options).send(socket, options);
}

Message receive(int socket, const Options& options) {
  checkPeer(socket);
  const Frame frame = readFrame(socket, options);
  return unpack(frame.payload, options);
}

std::string pack(const Message& message, const Options& options) {
  Parcel parcel;
  encode(message, options, parcel);
  std::string bytes = headerFor(parcel.unnamed.empty() ? Ticket() : deposit(parcel.unnamed)) + parcel.bytes;
  parcel.isSent = true;
  return bytes;
}

Message unpack(std::string_view bytes, const Options& options) {
  WireReader in{bytes};
  const Storages arrived = withdraw(readHeader(in), options);
  return decode(in.rest, options);
}

}  // namespace metatrace::sharing
