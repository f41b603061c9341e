// A message starts with its segments and loans. The receiver takes all of those first, so that they are given back even
// if it then refuses an item.

#include "codec/codec.h"

#include "codec/meta.h"
#include "metatrace/formats/stored_tensor.h"
#include "metatrace/parallel/placement.h"
#include "metatrace/tensor/format.h"
#include "storage_state.h"

#include <set>

namespace metatrace::sharing {
namespace {

enum class StorageKind : uint8_t { Empty, Host, Cuda };

uintptr_t streamOf(const Options& options, int device) {
  return options.streamOf ? options.streamOf(device) : parallel::currentPlacement().streamOf(device);
}

std::string keyOf(const cuda::IpcPlace& place, uint64_t bytes) {
  WireWriter key;
  key.put('c', place.handle, place.offset, bytes);
  return key.bytes;
}

void checkFit(const Tensor& tensor) {
  checkFitsStorage(tensor.dtype, tensor.sizes, tensor.strides, tensor.offset, tensor.storage->nbytes());
}

class Checker {
public:
  void run(const Message& message) {
    for (const Item& item : message) std::visit([this](const auto& each) { check(each); }, item);
    // Encoding exports them anyway, which is soon enough if it has moved nothing by then.
    if (!hasMoves_) return;
    for (const SharedStorage* storage : exported_) cuda::exportMemory(storage->data(), storage->nbytes());
  }

private:
  void check(const Tensor& tensor) {
    if (tensor.requiresGrad && !tensor.isLeaf)
      throw InputError(
          "a tensor that requires grad and is no leaf cannot be sent, since its history cannot; detach it first");
    if (tensor.storage) checkFit(tensor);
    storage(tensor.storage);
  }

  void check(const Composite& composite) {
    for (const Tensor& part : composite.parts) check(part);
  }

  void check(const BareStorage& bare) {
    if (bare.storage && !bare.storage->device().isCpu())
      throw InputError("a CUDA storage cannot be sent alone; send a tensor on it");
    storage(bare.storage);
  }

  static void check(const MetaTensor&) {}
  static void check(const std::string&) {}

  template <class T>
  static void check(const std::shared_ptr<T>& pointer) {
    if (!pointer) throw InputError("an item of the message is null");
  }

  void storage(const std::shared_ptr<SharedStorage>& shared) {
    check(shared);
    SharedStorage::State& state = shared->state();
    if (state.device.isCuda() && state.nbytes > 0 && !state.importedFrom) exported_.push_back(shared.get());
    const std::lock_guard lock(state.mutex);
    if (!state.needsMove()) return;
    state.checkSoleOwner();
    hasMoves_ = true;
  }

  std::vector<const SharedStorage*> exported_;
  bool hasMoves_ = false;
};

class Encoder {
public:
  Encoder(const Options& options, Parcel& parcel) : options_(options), parcel_(parcel) {}

  void run(const Message& message) {
    out_.count(message.size());
    for (const Item& item : message) {
      out_.put(static_cast<uint8_t>(item.index()));
      std::visit([this](const auto& each) { write(each); }, item);
    }
    out_.count(devices_.size());
    for (const int device : devices_) orderAfterWrites(device);
    WireWriter head;
    head.count(parcel_.named.size() + parcel_.unnamed.size());
    head.bytes += segments_.bytes;
    head.count(parcel_.loans.size());
    parcel_.bytes += head.bytes + loans_.bytes + out_.bytes;
  }

private:
  void write(const Tensor& tensor) {
    storage(tensor.storage);
    out_.put(tensor.dtype);
    out_.ints(tensor.sizes);
    out_.ints(tensor.strides);
    out_.put(tensor.offset, tensor.requiresGrad, tensor.isParameter, tensor.isConj, tensor.isNeg);
  }

  void write(const Composite& composite) {
    out_.put(composite.layout);
    out_.ints(composite.sizes);
    out_.put(composite.isCoalesced);
    out_.count(composite.parts.size());
    for (const Tensor& part : composite.parts) write(part);
  }

  void write(const BareStorage& bare) {
    storage(bare.storage);
    out_.put(bare.dtype.has_value(), bare.dtype.value_or(DType::UInt8));
  }

  void write(const MetaTensor& tensor) { meta_.tensor(tensor); }
  void write(const std::shared_ptr<const FakeTensor>& fake) { meta_.fake(*fake); }
  void write(const std::string& text) { out_.text(text); }

  void write(const std::shared_ptr<const cuda::IpcEvent>& event) {
    loan(event);
    out_.put(cuda::uuidOf(event->device()), event->handle());
  }

  void loan(std::shared_ptr<const void> lent) {
    out_.count(parcel_.loans.size());
    const LoanCounter counter = parcel_.loans.emplace_back(lend(std::move(lent)));
    segment(counter.page, loans_);
    loans_.put(counter.slot);
  }

  /// Writes its number, and lists it if it is new.
  void segment(const std::shared_ptr<SharedStorage>& shared, WireWriter& out) {
    if (!segmentNumbers_.mention(shared.get(), out)) return;
    shared->share(options_.transport);
    Segment& own = *shared->state().segment;
    if (own.isNamed()) own.addMessage();
    (own.isNamed() ? parcel_.named : parcel_.unnamed).push_back(shared);
    segments_.text(own.key());
  }

  void storage(const std::shared_ptr<SharedStorage>& shared) {
    if (!storages_.mention(shared.get(), out_)) return;
    out_.put(uint64_t{shared->nbytes()});
    if (shared->nbytes() == 0) {
      out_.put(StorageKind::Empty);
      return out_.device(shared->device());
    }
    if (shared->device().isCuda()) return cudaStorage(shared);
    out_.put(StorageKind::Host);
    segment(shared, out_);
  }

  /// One that came from elsewhere goes on under the handle that it came with.
  void cudaStorage(const std::shared_ptr<SharedStorage>& shared) {
    const std::optional<cuda::IpcPlace>& origin = shared->state().importedFrom;
    const cuda::IpcPlace place = origin ? *origin : cuda::exportMemory(shared->data(), shared->nbytes());
    out_.put(StorageKind::Cuda);
    loan(knownStorages().insert(keyOf(place, shared->nbytes()), shared));
    out_.put(cuda::uuidOf(place.device), place.handle, place.offset);
    devices_.insert(place.device);
  }

  void orderAfterWrites(int device) {
    const uintptr_t stream = streamOf(options_, device);
    std::shared_ptr<const cuda::IpcEvent> event;
    try {
      event = cuda::IpcEvent::record(device, stream);
    } catch (const Unsupported&) {
      cuda::synchronize(device, stream);
    }
    out_.put(event != nullptr);
    if (event) write(event);
  }

  const Options& options_;
  Parcel& parcel_;
  WireWriter out_;
  MetaWriter meta_{out_};
  WireWriter segments_;
  WireWriter loans_;
  Numbering segmentNumbers_;
  Numbering storages_;
  std::set<int> devices_;
};

class Decoder {
public:
  Decoder(std::string_view bytes, const Options& options) : in_{bytes}, options_(options) {}

  Message run() {
    takeResources();
    Message message;
    for (size_t count = in_.count(); count > 0; --count) message.push_back(item());
    for (size_t count = in_.count(); count > 0; --count)
      if (const auto written = in_.flag() ? event() : nullptr) written->delay(streamOf(options_, written->device()));
    if (!in_.rest.empty()) refuseMessage("bytes follow its end");
    return message;
  }

private:
  void takeResources() {
    std::exception_ptr failure;
    for (size_t count = in_.count(); count > 0; --count) {
      const std::string key(in_.text());
      segments_.emplace_back();
      try {
        segments_.back() = segmentOf(key);
      } catch (const std::exception&) {
        failure = failure ? failure : std::current_exception();
      }
    }
    for (size_t count = in_.count(); count > 0; --count) {
      const LoanCounter counter{in_.among(segments_), in_.get<uint32_t>()};
      loans_.push_back(counter.page ? borrow(counter) : nullptr);
    }
    if (failure) std::rethrow_exception(failure);
  }

  Item item() {
    switch (in_.upTo<uint8_t>(std::variant_size_v<Item> - 1)) {
    case 0: return tensor();
    case 1: return composite();
    case 2: return bareStorage();
    case 3: return meta_.tensor();
    case 4: return meta_.fake();
    case 5: return event();
    default: return std::string(in_.text());
    }
  }

  Tensor tensor() {
    Tensor read{storage(),  in_.dtype(), in_.ints(), in_.ints(), in_.get<int64_t>(),
                in_.flag(), in_.flag(),  in_.flag(), in_.flag()};
    checkFit(read);
    return read;
  }

  Composite composite() {
    Composite read{in_.upTo(Layout::Jagged), in_.ints(), in_.flag()};
    for (size_t count = in_.count(); count > 0; --count) read.parts.push_back(tensor());
    return read;
  }

  BareStorage bareStorage() {
    BareStorage read{storage()};
    const bool isTyped = in_.flag();
    if (const DType dtype = in_.dtype(); isTyped) read.dtype = dtype;
    if (!read.storage->device().isCpu()) refuseMessage("it has a CUDA storage without a tensor");
    return read;
  }

  /// The lender may let go only after what was opened is closed.
  template <class T>
  static std::shared_ptr<T> holding(std::shared_ptr<void> loan, std::shared_ptr<T> opened) {
    struct Both {
      std::shared_ptr<void> loan;
      std::shared_ptr<T> opened;
    };
    T* address = opened.get();
    return {std::make_shared<Both>(Both{std::move(loan), std::move(opened)}), address};
  }

  std::shared_ptr<void> loan() { return in_.among(loans_); }

  int cudaDevice() { return cuda::deviceWith(in_.get<cuda::DeviceUuid>()); }

  std::shared_ptr<const cuda::IpcEvent> event() {
    const std::shared_ptr<void> borrowed = loan();
    const int device = cudaDevice();
    return holding(borrowed, cuda::IpcEvent::open(device, in_.get<cuda::IpcHandle>()));
  }

  std::shared_ptr<SharedStorage> storage() {
    return storages_.mentioned(in_, [&] {
      const auto bytes = in_.get<uint64_t>();
      const StorageKind kind = in_.upTo(StorageKind::Cuda);
      std::shared_ptr<SharedStorage> found = kind == StorageKind::Empty ? SharedStorage::adopt(nullptr, 0, in_.device())
                                             : kind == StorageKind::Cuda ? cudaStorage(bytes)
                                                                         : in_.among(segments_);
      if (found->nbytes() != bytes)
        refuseMessage(fmt::format("a storage of {} bytes is on a segment of {}", bytes, found->nbytes()));
      return found;
    });
  }

  static std::shared_ptr<SharedStorage> segmentOf(const std::string& key) {
    const bool isNamed = key.starts_with('/');
    std::shared_ptr<SharedStorage> found = knownStorages().find(key);
    if (!found && isNamed) found = storageOn(Segment::open(key));
    if (!found)
      throw InputError("a storage's descriptor did not arrive: the message was received before; or it went through a "
                       "channel other than a Unix socket, and its sender has exited; or its sender is a forked child "
                       "whose parent has dropped the storage");
    if (!found->isShared()) refuseMessage("a segment has the key of a CUDA storage");
    if (isNamed) found->state().segment->dropMessage();
    return found;
  }

  std::shared_ptr<SharedStorage> cudaStorage(uint64_t bytes) {
    const std::shared_ptr<void> borrowed = loan();
    const cuda::IpcPlace place{cudaDevice(), in_.get<cuda::IpcHandle>(), in_.get<uint64_t>()};
    if (std::shared_ptr<SharedStorage> known = knownStorages().find(keyOf(place, bytes))) return known;
    const std::shared_ptr<void> memory = holding(borrowed, cuda::importMemory(place, bytes));
    const auto made =
        SharedStorage::adopt(memory.get(), bytes, {DeviceType::Cuda, static_cast<int16_t>(place.device)}, memory);
    made->state().importedFrom = place;
    return knownStorages().insert(keyOf(place, bytes), made);
  }

  WireReader in_;
  const Options& options_;
  MetaReader meta_{in_};
  Storages segments_;
  std::vector<std::shared_ptr<void>> loans_;
  Numbered<std::shared_ptr<SharedStorage>> storages_;
};

}  // namespace

Parcel::~Parcel() {
  if (isSent) return;
  for (const std::shared_ptr<SharedStorage>& storage : named) storage->state().segment->dropMessage();
  for (const LoanCounter& counter : loans) counter.value() = 0;
}

void checkMessage(const Message& message) { Checker().run(message); }

void encode(const Message& message, const Options& options, Parcel& parcel) {
  checkMessage(message);
  releaseLent();
  Encoder(options, parcel).run(message);
}

Message decode(std::string_view bytes, const Options& options) {
  try {
    return Decoder(bytes, options).run();
  } catch (const ShapeError& error) {
    refuseMessage(error.what());
  }
}

}  // namespace metatrace::sharing
