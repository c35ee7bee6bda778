/* bcryptprimitives.dll, which Windows has and Wine 8 lacks. Packages written in Rust, such as
 * safetensors, import this one function from it. It is no part of the wheel. */
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T count) {
    return RtlGenRandom(bytes, (ULONG)count);
}
