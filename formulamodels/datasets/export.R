# Writes the example tables from R's own packages. Run it in this folder: Rscript export.R
tables <- list(
  trees = trees, Puromycin = Puromycin, DNase = DNase, Orange = Orange, Loblolly = Loblolly,
  Indometh = Indometh, Theoph = Theoph, BOD = BOD, CO2 = CO2, ChickWeight = ChickWeight,
  cars = cars, mtcars = mtcars, iris = iris, longley = longley, stackloss = stackloss,
  swiss = swiss, airquality = airquality, warpbreaks = warpbreaks, ToothGrowth = ToothGrowth,
  PlantGrowth = PlantGrowth, women = women, npk = npk,
  LakeHuron = data.frame(year = as.numeric(time(LakeHuron)), level = as.numeric(LakeHuron)),
  Ovary = nlme::Ovary, quine = MASS::quine, wtloss = MASS::wtloss, muscle = MASS::muscle,
  Orthodont = nlme::Orthodont, Soybean = nlme::Soybean, sleepstudy = lme4::sleepstudy,
  menarche = MASS::menarche, faithful = faithful, InsectSprays = InsectSprays
)
levels_of <- list()
for (name in names(tables)) {
  table <- as.data.frame(tables[[name]])
  write.csv(table, paste0(name, ".csv"), row.names = FALSE, quote = FALSE, na = "")
  factors <- lapply(Filter(is.factor, table), levels)
  levels_of[[name]] <- if (length(factors)) factors else setNames(list(), character())
}
writeLines(jsonlite::toJSON(levels_of, pretty = TRUE), "levels.json")
