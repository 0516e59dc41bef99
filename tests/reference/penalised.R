# Run from the top folder: Rscript tests/reference/penalised.R
library(glmnet)
glmnet.control(fdev = 0, devmax = 1)  # the whole grid
shown <- c(1, 2, 10, 30, 60, 100)
folds <- rep_len(1:4, 32)
x <- model.matrix(mpg ~ ., mtcars)[, -1]

lasso <- function(x, y, foldid, ...) {
  fit <- glmnet(x, y, thresh = 1e-24, maxit = 1e9, ...)
  cv <- cv.glmnet(x, y, lambda = fit$lambda, foldid = foldid, thresh = 1e-24, maxit = 1e9, ...)
  list(lam = fit$lambda[shown], path = t(as.matrix(coef(fit)))[shown, ], error = cv$cvm[shown],
       std_error = cv$cvsd[shown], min = cv$lambda.min, one_se = cv$lambda.1se)
}
terms <- model.matrix(mpg ~ factor(cyl) * wt + poly(hp, 2), mtcars)[, -1]
wide <- outer(1:20, 1:120, function(i, j) sin(i * i * j + j * j) + cos(i))
unit <- mtcars$mpg / sqrt(mean((mtcars$mpg - mean(mtcars$mpg))^2))
net <- glmnet(x, unit, alpha = 0.3, thresh = 1e-24, maxit = 1e9)
free <- glmnet(x, mtcars$mpg, lambda = 0.5 * 9 / 10, penalty.factor = colnames(x) != "qsec",
               thresh = 1e-24)
ridge <- MASS::lm.ridge(Employed ~ ., longley, lambda = c(0, 0.003, 1))

jsonlite::write_json(list(
  shown = shown - 1,
  plain = lasso(x, mtcars$mpg, folds),
  weighted = lasso(x, mtcars$mpg, folds, weights = mtcars$carb),
  unscaled = lasso(x, mtcars$mpg, folds, standardize = FALSE),
  no_intercept = lasso(x, mtcars$mpg, folds, intercept = FALSE),
  small_folds = lasso(x, mtcars$mpg, rep_len(1:16, 32), grouped = FALSE),
  terms = lasso(terms, mtcars$mpg, folds),
  wide = lasso(wide, 2 * wide[, 1] - wide[, 2] + cos(7 * (1:20)), rep_len(1:4, 20)),
  net = list(lam = net$lambda[shown], path = t(as.matrix(coef(net)))[shown, ]),
  free = as.numeric(coef(free)),
  ridge = list(lam = ridge$lambda, coef = unname(coef(ridge)), hkb = ridge$kHKB)
), "tests/reference/penalised.json", digits = 10, auto_unbox = TRUE)
