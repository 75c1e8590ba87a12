#include "bytecode.h"

#include <algorithm>

namespace torchgate::mlir {
namespace {

enum Section { kStrings, kDialects, kEntries, kEntrySizes, kBody, kResources, kProperties = 8 };

enum OpPart : uint8_t {
  kHasAttributes = 0x01,
  kHasResults = 0x02,
  kHasOperands = 0x04,
  kHasSuccessors = 0x08,
  kHasRegions = 0x10,
  kHasUseOrders = 0x20,
  kHasProperties = 0x40,
};

constexpr uint64_t kVersion = 6;

std::pair<int, Bytes> take_section(Bytes& rest) {
  uint8_t id = take_byte(rest);
  if (id & 0x80) throw Unsupported("an aligned section");
  return {id, take(rest, take_number(rest))};
}

std::string section(int id, Bytes contents) {
  return (char(id) + number(contents.size())).append(contents);
}

// Copies the ops, with new locations, and notes their structure on the way.
class Walker {
 public:
  Walker(const File& file, const std::function<uint64_t(const Op&)>& visit)
      : file_(file), visit_(visit) {}

  void block(Bytes& in, std::string& out) {
    uint64_t header = copy(in, out);
    if (header & 1) arguments(in, out);
    for (uint64_t count = header >> 1; count--;) op(in, out);
  }

  std::string structure;

 private:
  uint64_t copy(Bytes& in, std::string& out) {
    uint64_t value = take_number(in);
    out += number(value);
    structure += number(value);
    return value;
  }

  std::vector<uint64_t> copy_list(Bytes& in, std::string& out) {
    std::vector<uint64_t> values;
    for (uint64_t count = copy(in, out); count--;) values.push_back(copy(in, out));
    return values;
  }

  void use_orders(Bytes& in, std::string& out, uint64_t values) {
    for (uint64_t orders = values > 1 ? copy(in, out) : 1; orders--;) {
      if (values > 1) copy(in, out);
      for (uint64_t uses = copy(in, out) >> 1; uses--;) copy(in, out);
    }
  }

  void arguments(Bytes& in, std::string& out) {
    uint64_t count = copy(in, out);
    for (uint64_t i = 0; i < count; i++) {
      uint64_t header = take_number(in), type = header >> 1;
      uint64_t location = header & 1 ? take_number(in) : UINT64_MAX;
      structure += number(type);
      out += number(type << 1 | 1) + number(visit_({nullptr, location, {}, {}, {type}}));
    }
    out += take_byte(in);
    if (out.back()) use_orders(in, out, count);
  }

  void op(Bytes& in, std::string& out) {
    Op op{&file_.op_names.at(copy(in, out)), 0, {}, {}, {}};
    uint8_t parts = take_byte(in);
    out += parts;
    structure += parts;
    op.location = take_number(in);
    std::string rest;
    if (parts & kHasAttributes) rest += number(*(op.attributes = take_number(in)));
    if (parts & kHasProperties) rest += number(*(op.properties = take_number(in)));
    if (parts & kHasResults) op.result_types = copy_list(in, rest);
    if (parts & kHasOperands) copy_list(in, rest);
    if (parts & kHasSuccessors) copy_list(in, rest);
    if (parts & kHasUseOrders) use_orders(in, rest, op.result_types.size());
    out += number(visit_(op)) + rest;
    if (!(parts & kHasRegions)) return;

    uint64_t header = copy(in, out);
    if (header & 1) {  // regions that use nothing from outside have a section of their own
      Bytes inner = take_section(in).second;
      std::string copied;
      regions(inner, copied, header >> 1);
      out += section(kBody, copied);
    } else {
      regions(in, out, header >> 1);
    }
  }

  void regions(Bytes& in, std::string& out, uint64_t count) {
    while (count--) {
      uint64_t blocks = copy(in, out);
      if (blocks) copy(in, out);  // how many values they define
      while (blocks--) block(in, out);
    }
  }

  const File& file_;
  const std::function<uint64_t(const Op&)>& visit_;
};

}  // namespace

// The zeros at the low end of the first byte say how many more bytes follow.
uint64_t take_number(Bytes& rest) {
  uint64_t first = take_byte(rest), value = 0;
  int more = first ? __builtin_ctz(first) : 8;
  for (int i = 0; i < more; i++) value |= uint64_t(take_byte(rest)) << 8 * i;
  return more == 8 ? value : value << (7 - more) | first >> (more + 1);
}

std::string number(uint64_t value) {
  int count = 1;
  while (count < 9 && value >> 7 * count) count++;
  std::string out;
  if (count == 9) {
    out += '\0';
    count = 8;
  } else {
    value = (value << 1 | 1) << (count - 1);
  }
  for (int i = 0; i < count; i++) out += char(value >> 8 * i);
  return out;
}

File::File(Bytes bytes) {
  Bytes rest = bytes;
  if (take(rest, 4) != "ML\xefR" || take_number(rest) != kVersion)
    throw Unsupported("another version of MLIR");
  take(rest, rest.find('\0') + 1);  // the producer's name
  header_ = bytes.substr(0, bytes.size() - rest.size());
  while (!rest.empty()) sections_.insert(take_section(rest));
  if (!sections_[kResources].empty()) throw Unsupported("resources");

  read_strings(sections_[kStrings]);
  read_dialects(sections_[kDialects]);
  read_entries(sections_[kEntrySizes], sections_[kEntries]);
  body_ = sections_[kBody];
  if (auto found = sections_.find(kProperties); found != sections_.end()) {
    Bytes list = found->second;
    for (uint64_t count = take_number(list); count--;)
      properties.push_back(take(list, take_number(list)));
  }
}

void File::read_strings(Bytes rest) {
  std::vector<uint64_t> sizes;  // last first, and each with its closing zero
  for (uint64_t count = take_number(rest); count--;) sizes.push_back(take_number(rest));
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
    original_strings_.push_back(take(rest, *size).substr(0, *size - 1));
    strings.emplace_back(original_strings_.back());
  }
}

void File::read_dialects(Bytes rest) {
  for (uint64_t count = take_number(rest); count--;) {
    uint64_t header = take_number(rest);
    if (header & 1) throw Unsupported("a dialect with a version");
    dialects.push_back(original_strings_.at(header >> 1));
  }
  take_number(rest);  // how many names follow
  while (!rest.empty()) {
    Bytes dialect = dialects.at(take_number(rest));
    for (uint64_t count = take_number(rest); count--;)
      op_names.push_back({dialect, original_strings_.at(take_number(rest) >> 1)});
  }
}

void File::read_entries(Bytes sizes, Bytes contents) {
  uint64_t attribute_count = take_number(sizes);
  take_number(sizes);  // how many types follow the attributes
  while (!sizes.empty()) {
    size_t dialect = take_number(sizes);
    for (uint64_t count = take_number(sizes); count--;) {
      uint64_t header = take_number(sizes);
      auto& table = attributes.size() < attribute_count ? attributes : types;
      table.push_back({dialect, bool(header & 1), std::string(take(contents, header >> 1))});
    }
  }
}

std::string File::walk(const std::function<uint64_t(const Op&)>& visit) {
  Walker walker(*this, visit);
  Bytes in = body_;
  std::string out;
  walker.block(in, out);
  body_ = std::move(out);
  return walker.structure;
}

uint64_t File::add_string(std::string text) {
  strings.push_back(std::move(text));
  return strings.size() - 1;
}

uint64_t File::add_builtin_attribute(std::string bytes) {
  size_t builtin = std::find(dialects.begin(), dialects.end(), "builtin") - dialects.begin();
  attributes.push_back({builtin, true, std::move(bytes)});
  return attributes.size() - 1;
}

std::string File::write() const {
  std::string text = number(strings.size());
  for (auto each = strings.rbegin(); each != strings.rend(); ++each)
    text += number(each->size() + 1);
  for (const std::string& each : strings) text += each + '\0';

  std::string sizes = number(attributes.size()) + number(types.size()), contents;
  for (const auto* table : {&attributes, &types}) {
    for (const Entry& entry : *table) {
      sizes += number(entry.dialect) + number(1) + number(entry.bytes.size() << 1 | entry.encoded);
      contents += entry.bytes;
    }
  }

  std::map<int, Bytes> sections = sections_;
  sections[kStrings] = text;
  sections[kEntrySizes] = sizes;
  sections[kEntries] = contents;
  sections[kBody] = body_;
  std::string out(header_);
  for (const auto& [id, bytes] : sections) out += section(id, bytes);
  return out;
}

}  // namespace torchgate::mlir
