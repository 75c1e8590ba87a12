// Buffers, which take no memory for their elements.
#include <atomic>
#include <cstring>

#include "tpu.h"

namespace {

constexpr size_t kMostBytesKept = 1 << 20;

struct Type {
  PJRT_Buffer_Type type;
  const char* name;
  // On the host, where elements under a byte are not packed.
  size_t bytes;
};
#define TYPE(type, name, bytes) {PJRT_Buffer_Type_##type, name, bytes}
constexpr Type kTypes[] = {
    TYPE(INVALID, "u8", 1), TYPE(TOKEN, "token", 0), TYPE(PRED, "pred", 1),
    TYPE(S4, "s4", 1), TYPE(S8, "s8", 1), TYPE(S16, "s16", 2), TYPE(S32, "s32", 4), TYPE(S64, "s64", 8),
    TYPE(U4, "u4", 1), TYPE(U8, "u8", 1), TYPE(U16, "u16", 2), TYPE(U32, "u32", 4), TYPE(U64, "u64", 8),
    TYPE(F16, "f16", 2), TYPE(BF16, "bf16", 2), TYPE(F32, "f32", 4), TYPE(F64, "f64", 8),
    TYPE(C64, "c64", 8), TYPE(C128, "c128", 16),
    TYPE(F8E5M2, "f8e5m2", 1), TYPE(F8E5M2FNUZ, "f8e5m2fnuz", 1),
    TYPE(F8E4M3FN, "f8e4m3fn", 1), TYPE(F8E4M3FNUZ, "f8e4m3fnuz", 1),
};

std::atomic<uint64_t> numbers;
std::atomic<int64_t> live_bytes;

const Type& described(PJRT_Buffer_Type type) {
  for (const Type& each : kTypes)
    if (each.type == type) return each;
  return kTypes[0];
}

size_t size_of(const PJRT_Buffer& buffer) {
  size_t size = described(buffer.type).bytes;
  for (int64_t length : buffer.dims) size *= length;
  return size;
}

void release(PJRT_Buffer* buffer) {
  if (buffer->number && !buffer->deleted) {
    live_bytes -= size_of(*buffer);
    record("free " + std::to_string(buffer->number));
  }
  buffer->deleted = true;
}

bool is_row_major(const PJRT_Client_BufferFromHostBuffer_Args* a) {
  int64_t stride = described(a->type).bytes;
  for (size_t axis = a->num_byte_strides; axis--; stride *= a->dims[axis])
    if (a->dims[axis] > 1 && a->byte_strides[axis] != stride) return false;
  return true;
}

PJRT_Error* upload(PJRT_Client_BufferFromHostBuffer_Args* a) {
  PJRT_Buffer shape{a->type, {a->dims, a->dims + a->num_dims}};
  if (size_t size = size_of(shape)) {
    memcpy(&shape.element, a->data, std::min(described(a->type).bytes, sizeof shape.element));
    if (size <= kMostBytesKept && is_row_major(a))
      shape.bytes.assign(static_cast<const char*>(a->data), size);
  }
  PJRT_Device* device = a->memory ? device_of(a->memory) : a->device;
  a->buffer = place(shape, device, device == addressable_devices()[0]);
  a->done_with_host_buffer = new PJRT_Event;
  return nullptr;
}

PJRT_Error* download(PJRT_Buffer_ToHostBuffer_Args* a) {
  const PJRT_Buffer& buffer = *a->src;
  size_t size = size_of(buffer), width = described(buffer.type).bytes;
  if (!a->dst) {
    a->dst_size = size;
    return nullptr;
  }
  if (buffer.number) record("read " + std::to_string(buffer.number) + " " + std::to_string(size));
  char* to = static_cast<char*>(a->dst);
  if (!buffer.bytes.empty()) {
    memcpy(to, buffer.bytes.data(), size);
  } else if (size) {
    uint64_t element[2] = {buffer.element};
    memcpy(to, element, width);
    for (size_t done = width; done < size; done *= 2) memcpy(to + done, to, std::min(done, size - done));
  }
  a->event = new PJRT_Event;
  return nullptr;
}

PJRT_Buffer* copy(const PJRT_Buffer* buffer, PJRT_Device* device) {
  return place(*buffer, device, device == addressable_devices()[0]);
}

}  // namespace

PJRT_Buffer_Type type_named(const std::string& name) {
  for (const Type& each : kTypes)
    if (each.type != PJRT_Buffer_Type_INVALID && name == each.name) return each.type;
  return PJRT_Buffer_Type_INVALID;
}

PJRT_Buffer* place(const PJRT_Buffer& shape, PJRT_Device* device, bool logged) {
  auto buffer = new PJRT_Buffer{shape.type, shape.dims, shape.element, shape.bytes, device};
  for (size_t axis = shape.dims.size(); axis--;) buffer->minor_to_major.push_back(axis);
  if (logged) {
    buffer->number = ++numbers;
    live_bytes += size_of(shape);
    std::string line = "make " + std::to_string(buffer->number) + " " + described(shape.type).name + "[";
    for (int64_t length : shape.dims) line += std::to_string(length) + ",";
    record(line + "]");
  }
  return buffer;
}

int64_t bytes_in_use() { return live_bytes; }

void implement_buffers() {
  api.PJRT_Client_BufferFromHostBuffer = upload;
  api.PJRT_Buffer_ToHostBuffer = download;
  IMPLEMENT(Buffer_CopyToDevice, a->dst_buffer = copy(a->buffer, a->dst_device));
  IMPLEMENT(Buffer_CopyToMemory, a->dst_buffer = copy(a->buffer, device_of(a->dst_memory)));
  IMPLEMENT(Buffer_Delete, release(a->buffer));
  IMPLEMENT(Buffer_Destroy, if (a->buffer) release(a->buffer); delete a->buffer);
  IMPLEMENT(Buffer_IsDeleted, a->is_deleted = a->buffer->deleted);
  IMPLEMENT(Buffer_ElementType, a->type = a->buffer->type);
  IMPLEMENT(Buffer_Dimensions, a->dims = a->buffer->dims.data(); a->num_dims = a->buffer->dims.size());
  IMPLEMENT(Buffer_UnpaddedDimensions,
            a->unpadded_dims = a->buffer->dims.data(); a->num_dims = a->buffer->dims.size());
  IMPLEMENT(Buffer_DynamicDimensionIndices, a->dynamic_dim_indices = nullptr; a->num_dynamic_dims = 0);
  IMPLEMENT(Buffer_GetMemoryLayout,
            a->layout.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
            a->layout.tiled = {PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE, nullptr,
                               a->buffer->minor_to_major.data(), a->buffer->dims.size()});
  IMPLEMENT(Buffer_OnDeviceSizeInBytes, a->on_device_size_in_bytes = size_of(*a->buffer));
  IMPLEMENT(Buffer_IsOnCpu, a->is_on_cpu = false);
  IMPLEMENT(Buffer_Device, a->device = a->buffer->device);
  IMPLEMENT(Buffer_Memory, a->memory = memory_of(a->buffer->device));
  IMPLEMENT(Buffer_ReadyEvent, a->event = new PJRT_Event);
  IMPLEMENT(Buffer_UnsafePointer, a->buffer_pointer = reinterpret_cast<uintptr_t>(a->buffer));
}
