// libtorch asks at::Context::userEnabledCuDNN() before it chooses a cuDNN kernel. Many scripts set
// torch.backends.cudnn.enabled themselves, so the answer is replaced rather than the flag cleared.
bool user_enabled_cudnn() asm("_ZNK2at7Context16userEnabledCuDNNEv");
bool user_enabled_cudnn() { return false; }
