// Stands in for a missing header of cuBLAS, cuFFT, cuDNN, NCCL and the like. Their functions are
// for the host, but kernels use the number types that their headers bring in, and PyTorch's
// headers name their handles and statuses.
#ifndef SYNERGY_CUDA_LIBRARIES
#define SYNERGY_CUDA_LIBRARIES

#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <library_types.h>

typedef float cufftReal;
typedef double cufftDoubleReal;
typedef cuComplex cufftComplex;
typedef cuDoubleComplex cufftDoubleComplex;

typedef struct cublasContext *cublasHandle_t;
typedef struct cublasLtContext *cublasLtHandle_t;
typedef struct cusolverDnContext *cusolverDnHandle_t;
typedef struct cusparseContext *cusparseHandle_t;
enum cublasStatus_t : int;
enum cusolverStatus_t : int;
enum cusparseStatus_t : int;

#endif
