"""NVIDIA's Python bindings, which find every function through cuGetProcAddress."""

from cuda.bindings import driver


def checked(status, *results):
    assert status == driver.CUresult.CUDA_SUCCESS, status
    return results[0] if results else None


checked(*driver.cuInit(0))
checked(*driver.cuCtxSetCurrent(checked(*driver.cuDevicePrimaryCtxRetain(0))))
checked(*driver.cuMemFree(checked(*driver.cuMemAlloc(9000))))
checked(*driver.cuMemAlloc(3000))
checked(*driver.cuMemAllocAsync(2000, 0))
checked(*driver.cuMemHostAlloc(1000, 0))
