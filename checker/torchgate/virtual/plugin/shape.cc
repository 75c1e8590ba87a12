#include "shape.h"

#include <algorithm>
#include <cctype>

#include "pjrt.h"

namespace torchgate {
namespace {

// Types narrower than a byte take one on the host. On the chip, their layout gives their width.
constexpr ElementType kElementTypes[] = {
    {"pred", 1, 1, 1},         {"s8", 2, 2, 1},           {"s16", 3, 3, 2},
    {"s32", 4, 4, 4},          {"s64", 5, 5, 8},          {"u8", 6, 6, 1},
    {"u16", 7, 7, 2},          {"u32", 8, 8, 4},          {"u64", 9, 9, 8},
    {"f16", 10, 10, 2},        {"f32", 11, 11, 4},        {"f64", 12, 12, 8},
    {"bf16", 13, 16, 2},       {"c64", 14, 15, 8},        {"c128", 15, 18, 16},
    {"f8e5m2", 16, 19, 1},     {"f8e4m3fn", 17, 20, 1},   {"f8e4m3b11fnuz", 18, 23, 1},
    {"f8e5m2fnuz", 19, 24, 1}, {"f8e4m3fnuz", 20, 25, 1}, {"s4", 21, 21, 1},
    {"u4", 22, 22, 1},         {"token", 23, 17, 0},      {"s2", 24, 26, 1},
    {"u2", 25, 27, 1},         {"f8e4m3", 26, 28, 1},     {"f8e3m4", 27, 29, 1},
    {"f8e8m0fnu", 28, 33, 1},  {"f4e2m1fn", 29, 32, 1},   {"s1", 30, 30, 1},
    {"u1", 31, 31, 1},         {"f6e2m3fn", 32, 36, 1},   {"f6e3m2fn", 33, 35, 1},
};
constexpr int kTupleType = 13;

namespace shape_field {
enum { type = 2, dims = 3, members = 4, layout = 5 };
}
namespace layout_field {
enum { order = 1, tiles = 6, element_bits = 7, memory_space = 8 };
}

template <class Key>
const ElementType& find_type(Key matches) {
  for (const ElementType& type : kElementTypes)
    if (matches(type)) return type;
  throw Failure{kUnimplemented, "the virtual TPU does not know this element type"};
}

std::string with_commas(const std::vector<int64_t>& numbers) {
  std::string out;
  for (int64_t number : numbers) out += (out.empty() ? "" : ",") + std::to_string(number);
  return out;
}

std::vector<int64_t> numbers_in(Bytes text) {
  std::vector<int64_t> numbers;
  bool inside = false;
  for (char letter : text) {
    bool digit = std::isdigit(letter);
    if (digit && !inside) numbers.push_back(0);
    if (digit) numbers.back() = numbers.back() * 10 + (letter - '0');
    inside = digit;
  }
  return numbers;
}

}  // namespace

const ElementType& pjrt_type(int number) {
  return find_type([&](const ElementType& type) { return type.in_pjrt == number; });
}

const ElementType& named_type(Bytes name) {
  return find_type([&](const ElementType& type) { return type.name == name; });
}

Layout Layout::parse(Bytes text) {
  Layout layout;
  layout.minor_to_major = numbers_in(text.substr(0, text.find(':')));
  char kind = 0;  // further tiles follow the first without a letter of their own
  for (size_t at = text.find('('); at != Bytes::npos; at = text.find('(', at + 1)) {
    if (text[at - 1] != ')') kind = text[at - 1];
    std::vector<int64_t> numbers = numbers_in(text.substr(at, text.find(')', at) - at));
    if (kind == 'T') layout.tiles.push_back(numbers);
    if (kind == 'E') layout.element_bits = numbers.at(0);
    if (kind == 'S') layout.memory_space = numbers.at(0);
  }
  return layout;
}

std::string Layout::text() const {
  std::string extras = tiles.empty() ? "" : "T";
  for (const auto& tile : tiles) extras += '(' + with_commas(tile) + ')';
  if (element_bits) extras += "E(" + std::to_string(element_bits) + ')';
  if (memory_space) extras += "S(" + std::to_string(memory_space) + ')';
  return '{' + with_commas(minor_to_major) + (extras.empty() ? "" : ":") + extras + '}';
}

int64_t Shape::dense_bytes() const {
  int64_t bytes = type->bytes;
  for (int64_t dim : dims) bytes *= dim;
  return bytes;
}

int64_t Shape::padded_bytes() const {
  if (layout.tiles.empty() || layout.minor_to_major.size() != dims.size()) return dense_bytes();
  // The first tile pads the minor dimensions. The others only arrange elements inside it.
  const std::vector<int64_t>& tile = layout.tiles.front();
  int64_t elements = 1;
  for (size_t i = 0; i < std::max(dims.size(), tile.size()); i++) {
    int64_t dim = i < dims.size() ? dims.at(layout.minor_to_major[i]) : 1;
    int64_t unit = i < tile.size() ? std::max<int64_t>(tile[tile.size() - 1 - i], 1) : 1;
    elements *= (dim + unit - 1) / unit * unit;
  }
  return layout.element_bits ? (elements * layout.element_bits + 7) / 8 : elements * type->bytes;
}

std::string Shape::text() const { return type->name + ('[' + with_commas(dims) + ']'); }

std::string Shape::proto() const {
  std::string out = number_field(shape_field::type, type->in_xla), order;
  for (size_t i = 0; i < dims.size(); i++) {
    out += number_field(shape_field::dims, dims[i]);
    order += number_field(layout_field::order, dims.size() - 1 - i);
  }
  return out + bytes_field(shape_field::layout, order);
}

void add_arrays(Bytes shape_proto, std::vector<Shape>& arrays) {
  Message shape(shape_proto);
  int64_t number = shape.number(shape_field::type);
  if (number == kTupleType) {
    for (Bytes member : shape.all(shape_field::members)) add_arrays(member, arrays);
    return;
  }
  Message written = shape.child(shape_field::layout);
  Layout layout{written.numbers(layout_field::order),
                {},
                written.number(layout_field::element_bits),
                written.number(layout_field::memory_space)};
  for (Bytes tile : written.all(layout_field::tiles))
    layout.tiles.push_back(Message(tile).numbers(1));
  const ElementType& type = find_type([&](const ElementType& t) { return t.in_xla == number; });
  arrays.push_back({&type, shape.numbers(shape_field::dims), layout});
}

std::string tuple_proto(const std::vector<Shape>& arrays) {
  std::string out = number_field(shape_field::type, kTupleType);
  for (const Shape& array : arrays) out += bytes_field(shape_field::members, array.proto());
  return out;
}

}  // namespace torchgate
