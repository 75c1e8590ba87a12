// cuDNN: each plan is one kernel, and the sizes of workspaces are estimates.
#include <cudnn.h>
#include <string.h>

#include "gpu.h"

// The first engine transposes for the tensor cores. torch takes the second if it has no room.
enum { ENGINES = 2, DROPOUT_STATE_BYTES = 1 << 20 };

static int size_of(cudnnDataType_t type) {
  return type == CUDNN_DATA_DOUBLE ? 8 : type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16 ? 2 : 4;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return ((struct object *)handle)->stream = stream, 0;
}
cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *stream) {
  return *stream = ((struct object *)handle)->stream, 0;
}

// The graph API, which runs convolutions and attention.
cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *out) {
  gpu_new_object((void **)out);
  ((struct object *)*out)->type = type;
  return CUDNN_STATUS_SUCCESS;
}

// Each descriptor needs the workspaces of those that it is made of.
cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void *values) {
  struct object *self = (struct object *)descriptor;
  if (name == CUDNN_ATTR_TENSOR_DATA_TYPE) self->element_size = size_of(*(cudnnDataType_t *)values);
  if (name == CUDNN_ATTR_TENSOR_DIMENSIONS && count <= 8) memcpy(self->sizes, values, 8 * (self->dimensions = count));
  if (name == CUDNN_ATTR_TENSOR_STRIDES && count <= 8) memcpy(self->strides, values, 8 * count);
  for (int n = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && n < count; n++) {
    const struct object *part = ((const struct object *const *)values)[n];
    int convolves = self->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ||
                    self->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ||
                    self->type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;
    if (part && (convolves || part->type != CUDNN_BACKEND_TENSOR_DESCRIPTOR)) self->workspace += part->workspace;
  }
  return CUDNN_STATUS_SUCCESS;
}

// Tensor cores want channels last, so a convolution needs a copy of each operand that is not.
cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  struct object *self = (struct object *)descriptor;
  if (self->type == CUDNN_BACKEND_TENSOR_DESCRIPTOR && self->sizes[1] > 1 && self->strides[1] > 1) {
    self->workspace = self->element_size;
    for (int axis = 0; axis < self->dimensions; axis++) self->workspace *= self->sizes[axis];
  }
  return CUDNN_STATUS_SUCCESS;
}

// An engine has no notes and no knobs, and takes no shared memory.
cudnnStatus_t cudnnBackendGetAttribute(const cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted, int64_t *count,
                                       void *values) {
  const struct object *self = (struct object *)descriptor;
  int64_t found = 0;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    found = wanted && wanted < ENGINES ? wanted : ENGINES;
    if (wanted) (*(struct object **)values)->workspace = self->workspace;
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE || name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) {
    found = 1;
  } else if (type == CUDNN_TYPE_INT32 && wanted) {
    found = 1, *(int32_t *)values = 0;
  } else if (type == CUDNN_TYPE_INT64 && wanted) {
    int is_workspace = name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE || name == CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE;
    found = 1;
    *(int64_t *)values = is_workspace ? self->workspace : (name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT) * ENGINES;
  }
  if (count) *count = found;
  return CUDNN_STATUS_SUCCESS;
}

// Batch normalisation keeps nothing large unless it is fused with an activation, as torch's is not.
cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, const cudnnTensorDescriptor_t x,
    const cudnnTensorDescriptor_t z, const cudnnTensorDescriptor_t y, const cudnnTensorDescriptor_t scale,
    const cudnnActivationDescriptor_t activation, size_t *bytes) {
  return *bytes = 0, 0;
}
cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, const cudnnTensorDescriptor_t x,
    const cudnnTensorDescriptor_t y, const cudnnTensorDescriptor_t dy, const cudnnTensorDescriptor_t dz,
    const cudnnTensorDescriptor_t dx, const cudnnTensorDescriptor_t scale,
    const cudnnActivationDescriptor_t activation, size_t *bytes) {
  return *bytes = 0, 0;
}
cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops,
    const cudnnActivationDescriptor_t activation, const cudnnTensorDescriptor_t x, size_t *bytes) {
  return *bytes = 0, 0;
}

// Recurrent networks. torch asks where each matrix lies in one buffer, and copies its own there.
enum { INPUT, HIDDEN, PROJECTED, LAYERS, DIRECTIONS, GATES };

cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t handle, size_t *bytes) { return *bytes = DROPOUT_STATE_BYTES, 0; }

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t rnn, cudnnRNNAlgo_t algorithm, cudnnRNNMode_t cell,
                                       cudnnRNNBiasMode_t bias, cudnnDirectionMode_t direction,
                                       cudnnRNNInputMode_t input_mode, cudnnDataType_t type,
                                       cudnnDataType_t precision, cudnnMathType_t math, int32_t input, int32_t hidden,
                                       int32_t projected, int32_t layers, cudnnDropoutDescriptor_t dropout,
                                       uint32_t flags) {
  *(struct object *)rnn = (struct object){
      .type = type,
      .element_size = size_of(type),
      .sizes = {input, hidden, projected, layers, direction == CUDNN_BIDIRECTIONAL ? 2 : 1,
                cell == CUDNN_LSTM ? 4 : cell == CUDNN_GRU ? 3 : 1},
  };
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t data, cudnnDataType_t type,
                                        cudnnRNNDataLayout_t layout, int longest, int batch, int width,
                                        const int lengths[], void *padding) {
  return ((struct object *)data)->sizes[0] = (int64_t)longest * batch, 0;
}

// A layer has each gate's matrix for its input, then each for its state, and last any projection.
static void matrix_shape(const int64_t *rnn, int layer, int matrix, int64_t *rows, int64_t *columns) {
  int64_t input = layer < rnn[DIRECTIONS] ? rnn[INPUT] : rnn[DIRECTIONS] * rnn[PROJECTED];
  int projects = matrix == 2 * rnn[GATES];
  *rows = !projects ? rnn[HIDDEN] : rnn[PROJECTED] < rnn[HIDDEN] ? rnn[PROJECTED] : 0;
  *columns = projects ? rnn[HIDDEN] : matrix < rnn[GATES] ? input : rnn[PROJECTED];
}

// In elements. All matrices come before all biases.
static int64_t matrix_offset(const int64_t *rnn, int layer, int matrix) {
  int64_t offset = 0, rows, columns, in_layer = 2 * rnn[GATES] + 1;
  for (int64_t n = 0; n < layer * in_layer + matrix; n++) {
    matrix_shape(rnn, n / in_layer, n % in_layer, &rows, &columns);
    offset += rows * columns;
  }
  return offset;
}

static int64_t bias_offset(const int64_t *rnn, int layer, int matrix) {
  return matrix_offset(rnn, rnn[LAYERS] * rnn[DIRECTIONS], 0) + (layer * 2 * rnn[GATES] + matrix) * rnn[HIDDEN];
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor, size_t *bytes) {
  const struct object *rnn = (struct object *)descriptor;
  return *bytes = rnn->element_size * bias_offset(rnn->sizes, rnn->sizes[LAYERS] * rnn->sizes[DIRECTIONS], 0), 0;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor, int32_t layer,
                                      size_t bytes, const void *weights, int32_t matrix,
                                      cudnnTensorDescriptor_t matrix_descriptor, void **matrix_start,
                                      cudnnTensorDescriptor_t bias_descriptor, void **bias_start) {
  const struct object *rnn = (struct object *)descriptor;
  int64_t rows, columns;
  matrix_shape(rnn->sizes, layer, matrix, &rows, &columns);
  if (matrix_descriptor)
    *(struct object *)matrix_descriptor = (struct object){.type = rnn->type, .dimensions = 3, .sizes = {1, rows, columns}};
  if (bias_descriptor)
    *(struct object *)bias_descriptor = (struct object){.type = rnn->type, .dimensions = 3, .sizes = {1, rows, 1}};
  if (matrix_start) *matrix_start = (char *)weights + rnn->element_size * matrix_offset(rnn->sizes, layer, matrix);
  if (bias_start) *bias_start = (char *)weights + rnn->element_size * bias_offset(rnn->sizes, layer, matrix);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetTensorNdDescriptor(const cudnnTensorDescriptor_t descriptor, int wanted, cudnnDataType_t *type,
                                         int *dimensions, int sizes[], int strides[]) {
  const struct object *self = (struct object *)descriptor;
  if (!self->dimensions) return gpu_unmodelled(__func__);
  *type = self->type, *dimensions = self->dimensions;
  for (int axis = self->dimensions - 1, stride = 1; axis >= 0; stride *= self->sizes[axis--])
    if (axis < wanted) sizes[axis] = self->sizes[axis], strides[axis] = stride;
  return CUDNN_STATUS_SUCCESS;
}

// One layer's gates are worked on at a time. Training keeps every layer's gates and outputs.
cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t descriptor,
                                        cudnnForwardMode_t mode, cudnnRNNDataDescriptor_t data, size_t *workspace,
                                        size_t *kept) {
  const struct object *rnn = (struct object *)descriptor;
  size_t one_gate = ((struct object *)data)->sizes[0] * rnn->sizes[HIDDEN] * rnn->sizes[DIRECTIONS] * rnn->element_size;
  if (workspace) *workspace = one_gate * rnn->sizes[GATES];
  if (kept) *kept = mode == CUDNN_FWD_MODE_TRAINING ? one_gate * (rnn->sizes[GATES] + 1) * rnn->sizes[LAYERS] : 0;
  return CUDNN_STATUS_SUCCESS;
}
