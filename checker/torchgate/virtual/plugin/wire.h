// Reads and writes protocol buffers by field number. Reading copies nothing.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace torchgate {

using Bytes = std::string_view;

inline Bytes take(Bytes& rest, uint64_t count) {
  if (count > rest.size()) throw std::runtime_error("a message ends early");
  Bytes taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

inline uint8_t take_byte(Bytes& rest) { return take(rest, 1)[0]; }

inline uint64_t take_varint(Bytes& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    uint8_t byte = take_byte(rest);
    value |= uint64_t(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  throw std::runtime_error("a number is too long");
}

struct Field {
  int id;
  bool is_number;
  uint64_t number;
  Bytes bytes;
  Bytes encoded;  // the whole field, for copying it unchanged
};

class Message {
 public:
  explicit Message(Bytes rest) {
    while (!rest.empty()) {
      Bytes start = rest;
      uint64_t tag = take_varint(rest);
      Field field{int(tag >> 3), (tag & 7) == 0, 0, {}, {}};
      switch (tag & 7) {
        case 0: field.number = take_varint(rest); break;
        case 1: field.bytes = take(rest, 8); break;
        case 2: field.bytes = take(rest, take_varint(rest)); break;
        case 5: field.bytes = take(rest, 4); break;
        default: throw std::runtime_error("a field has an unknown encoding");
      }
      field.encoded = start.substr(0, start.size() - rest.size());
      fields.push_back(field);
    }
  }

  int64_t number(int id) const { return last(id).number; }
  Bytes bytes(int id) const { return last(id).bytes; }
  Message child(int id) const { return Message(bytes(id)); }

  std::vector<Bytes> all(int id) const {
    std::vector<Bytes> found;
    for (const Field& field : fields)
      if (field.id == id) found.push_back(field.bytes);
    return found;
  }

  std::vector<int64_t> numbers(int id) const {
    std::vector<int64_t> found;
    for (const Field& field : fields) {
      if (field.id != id) continue;
      if (field.is_number) found.push_back(field.number);
      for (Bytes packed = field.bytes; !packed.empty();) found.push_back(take_varint(packed));
    }
    return found;
  }

  std::vector<Field> fields;

 private:
  Field last(int id) const {
    for (auto field = fields.rbegin(); field != fields.rend(); ++field)
      if (field->id == id) return *field;
    return {};
  }
};

inline std::string varint(uint64_t value) {
  std::string out;
  for (; value >= 0x80; value >>= 7) out += char(value | 0x80);
  return out + char(value);
}

inline std::string number_field(int id, uint64_t value) { return varint(id << 3) + varint(value); }

inline std::string bytes_field(int id, Bytes value) {
  return (varint(id << 3 | 2) + varint(value.size())).append(value);
}

}  // namespace torchgate
