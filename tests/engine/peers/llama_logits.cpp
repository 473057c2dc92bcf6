// llama-logits MODEL PROMPT_LENGTH TOKEN...: llama.cpp's float32 logits after each token, on standard output.
// The prompt is one batch, and each later token a step of its own.
#include <llama.h>

#include <cstdio>
#include <cstdlib>

int main(int argc, char** argv) {
  llama_backend_init();
  llama_model* model = llama_model_load_from_file(argv[1], llama_model_default_params());
  if (!model) return 1;
  const int prompt = std::atoi(argv[2]), count = argc - 3;
  const int width = llama_vocab_n_tokens(llama_model_get_vocab(model));

  llama_context_params options = llama_context_default_params();
  options.n_ctx = count;
  options.n_threads = options.n_threads_batch = 1;
  options.type_k = options.type_v = GGML_TYPE_F32;
  options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  llama_context* context = llama_init_from_model(model, options);
  if (!context) return 1;

  llama_batch batch = llama_batch_init(count, 0, 1);
  for (int position = 0; position < count; ++position) {
    const int row = batch.n_tokens++;
    batch.token[row] = std::atoi(argv[3 + position]);
    batch.pos[row] = position;
    batch.n_seq_id[row] = 1;
    batch.seq_id[row][0] = 0;
    batch.logits[row] = true;
    if (position + 1 < prompt) continue;
    if (llama_decode(context, batch)) return 1;
    std::fwrite(llama_get_logits(context), sizeof(float) * width, batch.n_tokens, stdout);
    batch.n_tokens = 0;
  }
}
