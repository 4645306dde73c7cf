// A back end for Triton that scores every row 0, so that a request costs only Triton's own work.
//
// The server's wheel has no headers, so the part of its back-end API that is needed is declared
// here. Each function gives an error, or null.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct Error Error;
typedef struct Instance Instance;
typedef struct Request Request;
typedef struct Response Response;
typedef struct Input Input;
typedef struct Output Output;

Error *TRITONBACKEND_RequestInput(Request *request, const char *name, Input **input);
Error *TRITONBACKEND_InputProperties(Input *input, const char **name, int *datatype,
                                     const int64_t **shape, uint32_t *rank, uint64_t *bytes,
                                     uint32_t *buffers);
Error *TRITONBACKEND_ResponseNew(Response **response, Request *request);
Error *TRITONBACKEND_ResponseOutput(Response *response, Output **output, const char *name,
                                    int datatype, const int64_t *shape, uint32_t rank);
Error *TRITONBACKEND_OutputBuffer(Output *output, void **buffer, uint64_t bytes, int *memory_type,
                                  int64_t *memory_id);
Error *TRITONBACKEND_ResponseSend(Response *response, uint32_t flags, Error *error);
Error *TRITONBACKEND_RequestRelease(Request *request, uint32_t flags);

// A benchmark must not time failures.
static void must(Error *error) {
    if (error) abort();
}

static void answer(Request *request) {
    Input *matrix;
    const int64_t *shape;
    int float64;
    must(TRITONBACKEND_RequestInput(request, "input", &matrix));
    must(TRITONBACKEND_InputProperties(matrix, NULL, &float64, &shape, NULL, NULL, NULL));

    const int64_t rows = shape[0];
    const uint64_t bytes = rows * sizeof(double);
    Response *response;
    Output *scores;
    void *buffer;
    int host_memory = 0;
    int64_t memory_id = 0;
    must(TRITONBACKEND_ResponseNew(&response, request));
    must(TRITONBACKEND_ResponseOutput(response, &scores, "score", float64, &rows, 1));
    must(TRITONBACKEND_OutputBuffer(scores, &buffer, bytes, &host_memory, &memory_id));
    memset(buffer, 0, bytes);

    const uint32_t is_last_response = 1, is_whole_release = 1;
    must(TRITONBACKEND_ResponseSend(response, is_last_response, NULL));
    must(TRITONBACKEND_RequestRelease(request, is_whole_release));
}

Error *TRITONBACKEND_ModelInstanceExecute(Instance *instance, Request **requests, uint32_t count) {
    while (count--) answer(*requests++);
    return NULL;
}
