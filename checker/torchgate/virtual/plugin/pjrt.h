// PJRT's calling convention, and how this plugin fills a slot.
//
// Every call takes one struct that starts with its own size. Versions only append fields, so each
// file declares a call's arguments up to the last field that it uses.
#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

#include "slots.h"

namespace torchgate {

struct Args {
  size_t size;
  void* extensions;

  // Whether the caller's version of the struct is long enough to hold `field`.
  template <class T>
  bool has(const T& field) const {
    return reinterpret_cast<const char*>(&field + 1) <= reinterpret_cast<const char*>(this) + size;
  }
};

template <class T>
struct List {
  const T* items;
  size_t count;

  const T* begin() const { return items; }
  const T* end() const { return items + count; }
};
using Text = List<char>;

template <class Container>
List<typename Container::value_type> list_of(const Container& items) {
  return {items.data(), items.size()};
}
inline Text text_of(std::string_view text) { return list_of(text); }
inline std::string string_of(Text text) { return {text.begin(), text.end()}; }

// Most calls act on one object, or ask it for one value.
template <class Self>
struct On : Args {
  Self* self;
};
template <class Self, class Value>
struct Get : On<Self> {
  Value value;
};

// Bytes that the caller releases by calling `release(owner)`.
struct Lent {
  Text bytes;
  void* owner;
  void (*release)(void*);
};
inline Lent lend(std::string bytes) {
  auto* owner = new std::string(std::move(bytes));
  return {text_of(*owner), owner, [](void* held) { delete static_cast<std::string*>(held); }};
}

struct Code : Args {
  char* bytes;
  size_t count;
  Text format;
};

struct Extension {
  size_t size;
  int kind;
  const Extension* next;
};

struct Error;
using Function = Error* (*)(void* args);

// Room for the slots of later versions, so that a newer caller never reads past the table.
constexpr size_t kSpareSlots = 64;

struct Api {
  size_t size;
  const Extension* extensions;
  struct : Args {
    int major_number, minor_number;
  } version;
  Function slots[kSlotCount + kSpareSlots];
};

enum Status : int {
  kInvalidArgument = 3,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kUnimplemented = 12,
  kInternal = 13,
};

// Thrown inside the plugin. It becomes an `Error` at the edge.
struct Failure {
  int status;
  std::string message;
};

Error* new_error(Failure failure);
Api& own_api();

// Turns a lambda on typed arguments into a C function that lets no exception out.
template <class Lambda, class Arguments>
Function guarded(Lambda, void (*body)(Arguments&)) {
  static const auto saved = body;  // one for each lambda, since each has a type of its own
  return [](void* args) -> Error* {
    try {
      saved(*static_cast<Arguments*>(args));
      return nullptr;
    } catch (const Failure& failure) {
      return new_error(failure);
    } catch (const std::exception& error) {
      return new_error({kInternal, std::string("the virtual TPU failed: ") + error.what()});
    }
  };
}
template <class Lambda>
Function guarded(Lambda body) {
  return guarded(body, +body);
}
template <class Lambda>
void serve(Slot slot, Lambda body) {
  own_api().slots[slot] = guarded(body);
}

// Nothing runs, so every event has already happened and one object stands for them all.
struct Event {};
inline Event done;

void serve_client();
void serve_buffers();
void serve_executables();
const Extension* layouts_extension();
const Extension* host_memory_extension();

}  // namespace torchgate
