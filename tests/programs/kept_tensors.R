# Keeps each step's tensor, through reticulate.
tf <- reticulate::import("tensorflow")
kept <- list()
for (step in 1:200) {
  kept[[step]] <- tf$ones(list(512L, 512L))
}
