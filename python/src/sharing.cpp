// What `metatrace.sharing` calls. An item is a bound object, bytes, or a tuple that starts with its kind.

#include "gil.h"
#include "metatrace/sharing/message.h"
#include "real_tensors.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <system_error>

namespace metatrace::python {
namespace {

using namespace sharing;
using StoragePointer = std::shared_ptr<SharedStorage>;
using Items = nb::typed<nb::list, AnyObject>;

/// Python's handle on a storage. The library may hold the storage longer, and drop it without the GIL.
struct PyStorage {
  StoragePointer shared;
};

struct PyOwner {
  void operator()(void* object) const {
    if (!nb::is_alive()) return;
    const WithGil acquired;
    Py_DECREF(static_cast<PyObject*>(object));
  }
};

Transport transportOf(bool isNamed) { return isNamed ? Transport::Named : Transport::Descriptor; }

/// A storage, dtype, sizes, strides, offset, and whether it requires grad, is a parameter, conj, neg, and a leaf.
using TensorFields = std::tuple<PyStorage, std::string, Numbers, Numbers, int64_t, bool, bool, bool, bool, bool>;

Tensor toTensor(const TensorFields& fields) {
  const auto& [storage, dtype, sizes, strides, offset, requiresGrad, isParameter, isConj, isNeg, isLeaf] = fields;
  return {storage.shared, dtypeNamed(dtype), toInts(sizes), toInts(strides), offset,
          requiresGrad,   isParameter,       isConj,        isNeg,           isLeaf};
}

TensorFields fieldsOf(const Tensor& tensor) {
  return {PyStorage{tensor.storage},
          toString(tensor.dtype),
          toNumbers(tensor.sizes),
          toNumbers(tensor.strides),
          tensor.offset,
          tensor.requiresGrad,
          tensor.isParameter,
          tensor.isConj,
          tensor.isNeg,
          tensor.isLeaf};
}

Item toItem(nb::handle object) {
  if (nb::isinstance<nb::bytes>(object)) return std::string(viewOf(nb::borrow<nb::bytes>(object)));
  if (nb::isinstance<FakeTensor>(object))
    return std::shared_ptr<const FakeTensor>(std::shared_ptr<void>(), nb::inst_ptr<FakeTensor>(object));
  if (nb::isinstance<MetaTensor>(object)) return nb::cast<MetaTensor>(object);
  const auto kind = nb::cast<std::string>(object[0]);
  if (kind == "tensor") return toTensor(nb::cast<TensorFields>(object[1]));
  if (kind == "storage") {
    const auto dtype = nb::cast<std::optional<std::string>>(object[2]);
    return BareStorage{nb::cast<PyStorage>(object[1]).shared, dtype ? std::optional(dtypeNamed(*dtype)) : std::nullopt};
  }
  Composite composite{parseLayout(nb::cast<std::string>(object[1])).value_or(Layout::Strided),
                      toInts(nb::cast<Numbers>(object[2])), nb::cast<bool>(object[3])};
  for (const nb::handle part : object[4]) composite.parts.push_back(toTensor(nb::cast<TensorFields>(part)));
  return composite;
}

struct ItemToPython {
  nb::object operator()(const Tensor& tensor) const { return nb::make_tuple("tensor", fieldsOf(tensor)); }
  nb::object operator()(const Composite& composite) const {
    return nb::make_tuple("composite", name(composite.layout), toNumbers(composite.sizes), composite.isCoalesced,
                          toTuple(composite.parts, fieldsOf));
  }
  nb::object operator()(const BareStorage& bare) const {
    return nb::make_tuple("storage", PyStorage{bare.storage},
                          bare.dtype ? std::optional(name(*bare.dtype)) : std::nullopt);
  }
  nb::object operator()(const MetaTensor& tensor) const { return nb::cast(MetaTensor(tensor)); }
  nb::object operator()(const std::shared_ptr<const FakeTensor>& fake) const { return nb::cast(fake); }
  nb::object operator()(const std::shared_ptr<const cuda::IpcEvent>&) const {
    throw InputError("the message holds a CUDA event, which only C++ can receive");
  }
  nb::object operator()(const std::string& bytes) const { return nb::bytes(bytes.data(), bytes.size()); }
};

Options optionsOf(const ItemCallback& streamOf) {
  auto stream = [&streamOf](int device) {
    const WithGil acquired;
    return nb::cast<uintptr_t>(callBack(streamOf, device));
  };
  auto checkSignals = [] {
    const WithGil acquired;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  return {Transport::Descriptor, stream, checkSignals};
}

/// It borrows from `items`.
Message toMessage(const Items& items) {
  Message message;
  for (const nb::handle item : items) message.push_back(toItem(item));
  return message;
}

template <class Work>
Items receiving(const Work& work) {
  const Message message = [&] {
    const WithoutGil released;
    return work();
  }();
  nb::list items;
  for (const Item& item : message) items.append(std::visit(ItemToPython(), item));
  return items;
}

int getBuffer(PyObject* self, Py_buffer* view, int flags) {
  const SharedStorage& storage = *nb::inst_ptr<PyStorage>(self)->shared;
  return PyBuffer_FillInfo(view, self, storage.data(),
                           static_cast<Py_ssize_t>(storage.isShared() ? storage.nbytes() : 0), 0, flags);
}

/// The copy starts `padding` bytes into the storage.
PyStorage sharedCopyOf(uintptr_t address, size_t nbytes, size_t padding, bool isNamed) {
  const void* source = reinterpret_cast<void*>(address);
  if (padding == 0) return {SharedStorage::copyOf(source, nbytes, transportOf(isNamed))};
  const StoragePointer made = SharedStorage::allocate(padding + nbytes, transportOf(isNamed));
  std::memcpy(static_cast<char*>(made->data()) + padding, source, nbytes);
  return {made};
}

void bindSharedStorage(nb::module_& module) {
  using Self = const PyStorage&;
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(getBuffer)}, {0, nullptr}};
  nb::class_<PyStorage>(module, "SharedStorage", "Its buffer is its memory, if that is a segment.",
                        nb::type_slots(slots), nb::is_final())
      .def_static(
          "allocate",
          [](size_t nbytes, bool isNamed) { return PyStorage{SharedStorage::allocate(nbytes, transportOf(isNamed))}; })
      .def_static("copy_of", sharedCopyOf)
      .def_static("adopt",
                  [](uintptr_t address, size_t nbytes, int16_t device, const AnyObject& owner) {
                    const std::shared_ptr<void> held(owner.inc_ref().ptr(), PyOwner());
                    return PyStorage{
                        SharedStorage::adopt(reinterpret_cast<void*>(address), nbytes, cudaOrHost(device), held)};
                  })
      .def_static("map", [](int descriptor) { return PyStorage{SharedStorage::map(descriptor)}; })
      .def_static("containing",
                  [](uintptr_t address) {
                    const StoragePointer found = SharedStorage::containing(reinterpret_cast<void*>(address));
                    return found ? std::optional(PyStorage{found}) : std::nullopt;
                  })
      .def("share", [](Self self, bool isNamed) { self.shared->share(transportOf(isNamed)); })
      .def("open_descriptor", [](Self self) { return self.shared->openDescriptor(); })
      .def_prop_ro("identity", [](Self self) { return reinterpret_cast<uintptr_t>(self.shared.get()); })
      .def_prop_ro("address", [](Self self) { return reinterpret_cast<uintptr_t>(self.shared->data()); })
      .def_prop_ro("nbytes", [](Self self) { return self.shared->nbytes(); })
      .def_prop_ro("device",
                   [](Self self) { return self.shared->device().isCuda() ? self.shared->device().index : -1; })
      .def_prop_ro("owner", [](Self self) -> AnyObject {
        const std::shared_ptr<void> owner = self.shared->owner();
        return std::get_deleter<PyOwner>(owner) ? nb::borrow(static_cast<PyObject*>(owner.get())) : nb::none();
      });
}

void translateErrors(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const EndOfStream& error) {
    PyErr_SetString(PyExc_EOFError, error.what());
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), toText(error.what())).ptr());
  }
}

}  // namespace

void bindSharing(nb::module_& module) {
  nb::register_exception_translator(translateErrors);
  bindSharedStorage(module);
  module.def("check_message", [](const Items& items) { checkMessage(toMessage(items)); }).def("check_peer", checkPeer);
  module.def("send_message", [](int socket, const Items& items, const ItemCallback& streamOf) {
    const Options options = optionsOf(streamOf);
    // An environment of formulas serves one thread at a time, so the GIL is kept until the message is encoded.
    Outgoing outgoing(toMessage(items), options);
    const WithoutGil released;
    std::move(outgoing).send(socket, options);
  });
  module.def("pack_message", [](const Items& items, const ItemCallback& streamOf) {
    const std::string bytes = pack(toMessage(items), optionsOf(streamOf));
    return nb::bytes(bytes.data(), bytes.size());
  });
  module.def("receive_message", [](int socket, const ItemCallback& streamOf) {
    return receiving([&] { return receive(socket, optionsOf(streamOf)); });
  });
  module.def("unpack_message", [](const nb::bytes& bytes, const ItemCallback& streamOf) {
    return receiving([&, view = viewOf(bytes)] { return unpack(view, optionsOf(streamOf)); });
  });
  using Unlocked = nb::call_guard<WithoutGil>;
  module.def(
      "wait_until_unpacked",
      [](int64_t milliseconds) { return waitUntilUnpacked(std::chrono::milliseconds(milliseconds)); }, Unlocked());
  module.def("collect_lent", releaseLent).def("release_names", releaseNames);
}

}  // namespace metatrace::python
