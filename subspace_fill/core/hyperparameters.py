"""The statistical tuning values, each with its unit and its reason.

A value that a prediction depends on is copied into the model when it is fitted, and saved with it, so a change here
leaves the fills and flags of saved models as they are. Time series (`timeseries/`) keep their own values.
"""

# General

DEGREES_OF_FREEDOM = 8.0
"""Of every Student-t distribution. Real residuals have heavier tails than Gaussian ones."""
SIGNIFICANCE_Z = 2.0
"""Standard errors that a difference must exceed: a one-sided test at about 2%."""
OUTLIER_Z = 3.0
"""Standard deviations beyond which one value is no longer noise."""
MIN_SAMPLE_SIZE = 20
"""Observations below which an estimate, such as a mean, a correlation or a variance, is too rough to act on."""
MIN_BIN_SIZE = 200
"""Observations in a stratum whose upper quantiles, or whose own regression, must be estimated."""
TARGET_SAMPLE_SIZE = 1200
"""Observations that measure an error to about 2%. A smaller table is resampled to reach it."""
MAX_REPEATS = 8
"""Resamples of a small table, and half as many where each one is costly. More would reuse the same cells."""
PRIOR_SAMPLE_SIZE = 4
"""Pseudo-observations that shrink a column's estimate toward the pooled one. They matter only for sparse columns."""
MIN_CLUSTER_ROWS = 5
"""Rows that make a cluster, a regime or a saturation level, as opposed to a coincidence."""

# Sampling a large table

SAMPLE_CELLS = 250_000
"""Cells that a fit reads, and twice as many where it selects the rank. More no longer lower a linear model's error."""
MIN_SAMPLE_ROWS = 2000
"""Rows that a fit reads however wide the table is. Estimation then adds under 1% to the error."""
MAX_SAMPLE_ROWS = 20_000
"""Rows that a fit reads however narrow the table is, which bounds the time of fitting mixtures."""
MAX_SAMPLE_GROWTH = 20
"""Factor by which many groups may enlarge the sample, which bounds memory."""

# Column types and sentinels

MIN_CONSISTENT_FRACTION = 0.9
"""Of an identifier's cells that are observed, and of a counter's net steps in one direction. Both may have lapses."""
MAX_IDENTIFIER_CORRELATION = 0.97
"""A row number correlates with any drift, so only a nearly perfect relation makes it a measurement."""
MAX_COUNTER_CORRELATION = 0.6
"""With a closer relation to another column, a counter's or a label's new values are real evidence."""
MAX_COUNTER_KURTOSIS = 2.4
"""Midway between a uniform distribution's 1.8 and a Gaussian's 3."""
MAX_COUNTER_ADVANCE = 100.0
"""Training ranges by which a counter can have advanced. A larger value is an error."""
YEAR_RANGE = (1900, 2200)
"""Integers in this range may be years, whose new values are no anomaly."""
MAX_YEAR_ADVANCE = 10.0
"""Years by which such a constant may change: a model's lifetime."""
MIN_LABEL_VALUE = 11
"""A column of smaller integers holds counts or ratings, whose new values are evidence."""
MAX_SCALE_LEVELS = 7
"""Distinct values of a rating scale, whose ends are bounds."""
MIN_SENTINEL_LEVELS = 4
"""Distinct other values in a column with a sentinel, so that their range is known."""
SENTINEL_DISTANCE = 1.5
"""Ranges of the other values between them and a sentinel. It keeps 999 apart from bearings, but not from prices."""
MIN_PARTNER_CORRELATION = 0.5
"""Of a column that can confirm a value. To contradict one, the squared correlation must reach it."""

# Factor model

MAX_ITER = 300
"""EM iterations. Parameter expansion usually converges in under 30."""
TRIAL_MAX_ITER = 25
"""EM iterations from a warm start."""
TOLERANCE = 0.1
"""Change of the log noise variances at which EM stops, in their standard errors. Less would not change the fills."""
INITIAL_SHRINKAGE = 0.15
"""Weight of the pooled estimate in an initial covariance, which completed cells would otherwise make too narrow."""
NOISE_FLOOR = 1e-10
"""Fraction of a column's variance. It keeps covariances invertible while exact data comes back exact."""
EXACT_VARIANCE_RATIO = 1e-5
"""Fraction of a column's variance below which a cell counts as determined. It admits rounded totals."""

# Model selection

HOLDOUT_FRACTION = 0.1
"""Of the observed cells. More would make the task harder than the real one."""
HOLDOUT_RUN_LENGTH = 24
"""Consecutive rows that are withheld together, so that missing runs are tested as runs."""
MAX_WITHHELD_RATIO = 2.0
"""Multiple of that fraction which one column of a time series may lose to copied patterns."""
MAX_COPY_FRACTION = 0.02
"""Of the rows. More copies of one row, and over twice as many as most rows have, are a state that will recur."""
MAX_VALIDATION_ROWS = 8000
"""Rows on which candidates are compared and scores calibrated. They show a tail of 1 in 1,000."""
MAX_SELECTION_COLUMNS = 500
"""Columns on which the rank is selected. They show every factor whose gain exceeds its penalty."""
MIN_IMPROVEMENT = 0.006
"""Fraction of the mean squared error that one more factor or member must save, to justify its cost per row."""
MAX_ITER_NO_CHANGE = 3
"""Candidates without improvement that end a search. Holdout errors are not monotonic."""
MAX_AUTO_RANK = 40
"""The cost of a row grows with the cube of the rank."""
RANK_GROWTH = 1.27
"""Ratio of successive ranks in the search. The error is flat near its minimum."""
MAX_SEARCHED_GROUPS = 8
"""Groups that each get a full search among mixtures, and failed trials of a group's own model that end the trials."""
FOLD_COUNT = 4
"""Folds of cross-fitting. Each costs a refit, and with fewer the refits are much worse than the model."""
MIN_TRIMMED_SCORE = 1.7
"""Out-of-sample score, a p-value of 2%, from which a training row may be left out of the refit that checks rows."""
MAX_ORDINARY_SCORE = 1.0
"""Score, a p-value of 10%, below which the rest of such a row counts as ordinary."""

# Mixtures and their ensemble

SHORT_EM_ITER = 4
"""Iterations of k-means, and of each EM run for a mixture or for intercepts. Stopping early also regularises."""
FINAL_EM_ITER = 12
"""Iterations for a selected member, and half as many in a large table. Narrow components need them."""
EM_TEMPERATURE = 1.5
"""Divides the log densities in an E step. A small component then learns from its neighbours' rows too."""
METRIC_LOG_STD = 0.8
"""Of the random column weights in k-means."""
TOP_K = 6
"""Components that are evaluated exactly for each row. The others have negligible responsibility."""
MIN_RESPONSIBILITY = 0.01
"""A row adds to the statistics of no component with less."""
VARIANCE_PRIOR_ROWS = 0.1
"""Pseudo-rows that shrink a component's variances. They are few, so that a set point stays narrow."""
CORRELATION_PRIOR_ROWS = 0.15
"""Pseudo-rows per column that shrink a component's correlations, whose number grows with the columns."""
MAX_MIXTURE_PARAMETERS = 120_000
"""Entries in one mixture's scale matrices, which bounds the size of a model."""
MAX_MIXTURE_OPERATIONS = 3e9
"""Multiplications in one EM iteration, which bounds the time of a fit on a wide table."""
MIN_SKEWNESS = 0.4
"""A column with more is also tried on a logarithmic scale."""
LOG_OFFSET = 0.3
"""Distance of the logarithm's origin below a minimum that is not positive, as a fraction of that to the mean."""
MAX_MEDIAN_ERROR_RATIO = 0.8
"""Of the median errors with and without logarithms. Below it, rows differ so much in size that only logarithms fit."""
ENSEMBLE_STEPS = 20
"""Steps of greedy selection. Weights are multiples of its inverse, and finer ones are within noise."""
ENSEMBLE_RIDGE = 20.0
"""Ridge penalty on the weights, in standard errors of the candidates' disagreement."""
MAX_MIXTURE_DISTANCE_RATIO = 10.0
"""Of a row's squared distances under the mixtures and the linear model. No component describes a row beyond it."""
LINEAR_MODEL_WEIGHT = 0.3
"""In a leave-one-out z-score. A small component can explain an error away, and the linear model cannot."""

# Outlier cells

UNIVARIATE_QUANTILE = 0.2
"""Of a column's cells on either side, which cannot move the univariate limits of the first fit."""
UNIVARIATE_LIMIT_RATIO = 5.0
"""Multiple of the range between those quantiles at which they lie: 9 standard deviations, if Gaussian."""
UNIVARIATE_SAMPLE_ROWS = 500
"""Rows from which those quantiles are estimated. The limits are too wide for their error to matter."""
LIMIT_QUANTILE = 0.98
"""The quantile of a column's absolute z-scores that its limit is a multiple of, so that heavy tails widen it."""
MIN_LIMIT_QUANTILE_Z = 1.6
"""Floor of that quantile, which is 2.3 if Gaussian. A fit to few rows makes their z-scores too small."""
OUTLIER_LIMIT_RATIO = 4.5
"""That multiple: 10 standard deviations, if Gaussian. A valid cell on a curve can be far from a linear prediction."""
MAX_ORDINARY_ROW_Z = 2.0
"""Median marginal z-score of a row from which its limits grow in proportion. Smaller rows have the usual noise."""
EXTRAPOLATION_Z_LIMIT = 25.0
"""The limit of a cell that nothing else in its row predicts. A trend can take a valid value far out of its range."""
MIN_EXTRAPOLATION_FRACTION = 0.6
"""Unexplained fraction of a cell's variance from which its limit rises to that one. Chance explains a little."""
NEARLY_EXACT_VARIANCE_RATIO = 1e-3
"""Noise fraction of a column below which an error in a complete row is far beyond any limit."""
FACTOR_NORM_QUANTILE = 0.999
"""The quantile of the norms of the training rows' factors that shows how large a valid row can be."""
FACTOR_NORM_RATIO = 2.0
"""Multiple of that quantile up to which a row's size explains its residuals. It leaves room for new records."""
OUTLIER_TRANSITION_WIDTH = 0.4
"""Fraction of its limit over which an outlier's weight falls to zero. With less, fills would change more steeply."""
OUTLIER_TIE_TOLERANCE = 0.05
"""Relative difference of two squared z-scores below which either cell may be the outlier."""
OUTLIER_MARGINAL_WEIGHT = 0.1
"""Relative bonus for the cell that is furthest from its mean. It decides between two that only predict each other."""
MAX_HYPOTHESIS_COUNT = 4
"""Sets of outliers that are pursued in one row, which bounds the time."""
MAX_MASKED_CELLS = 12
"""Cells that are masked one by one in a row. Each costs a prediction, and with more the row is wrong as a whole."""
MAX_MASKED_FRACTION = 0.3
"""Of a row's cells, and at least two. With so many outliers, its other extreme cells are unlikely to be valid."""
MAX_MASKING_ROUNDS = 4
"""Refits without the outliers. Each sharpens the model, which may expose smaller errors."""
MIN_MODE_FRACTION = 0.1
"""Of a column's cells. More far values than a shifted run holds may be a second mode, such as another set point."""
MIN_CHANGED_FRACTION = 0.005
"""Cells per row that a round must mask or restore for the rank to be selected again."""

# Contamination

MIN_TAIL_RATIO = 5.0
"""Of twice the longer 1% tail of a column's z-scores to the width of their shortest half: 3.4 if Gaussian."""
MAX_UNEXPLAINED_FRACTION = 0.7
"""Of a column's variance. With more, the other columns cannot contradict it."""
MAX_NEIGHBOR_RATIO = 1.5
"""How much more often than elsewhere large residuals may occur beside errors, by chance."""
ERROR_Z = 6.0
"""Robust standard deviations beyond which a residual may be an error. Valid heavy tails seldom reach it."""
MIN_ERROR_FRACTION = 0.015
"""Of a column's cells. Fewer errors do not affect the quantile from which the outlier limit is set."""
NEIGHBOR_COUNT = 9
"""Similar rows whose median residual shows a local scale. Few of them are errors even at 20% contamination."""
ERROR_LIMIT_RATIO = 2.2
"""Multiple of the valid residuals' 98% quantile beyond which a contaminated column is masked: 5 standard deviations."""
MIN_STEP_RATIO = 4.0
"""Ratio of the squared distances on the two sides of a run's end. A slow drift has no such step."""

# Rare regimes

MIN_REGIME_DISTANCE = 60.0
"""Excess squared Mahalanobis distance of a regime's rows: about that at which cells start to be masked."""
REGIME_DISTANCE_RATIO = 0.1
"""Squared distance from a regime, as a fraction of that from the usual rows, within which a row belongs to it."""

# Intervals and anomaly scores

RANGE_MARGIN = 0.1
"""Fraction of a column's range by which a new value may exceed it: about a new record's margin."""
MAX_BIN_COUNT = 8
"""Bins of a calibration curve, which is interpolated between them."""
SCALE_QUANTILE = 0.88
"""The quantile that measures a scale: near the usual interval levels, and below the contamination."""
TAIL_QUANTILE = 0.99
"""The quantile at which the columns' z-scores are equalised: that of the default alpha."""
MASKING_RATES = (0.0, 0.2, 0.45, 0.7)
"""Fractions of cells that are masked, so that scores are calibrated for sparser rows than the history has."""
ROW_STATISTIC_WEIGHT = 0.3
"""Beside 1 for the cell statistic, since one wrong cell is the commoner fault."""
MIN_STATISTIC = 0.01
"""Floor of a squared z-score, so that exact data is not scored on its rounding errors."""
MIN_SCALE = 0.05
"""Floor of a log statistic's scale, for tables in which most rows are alike."""
MAX_CONTAMINATION = 0.15
"""Fraction of the training rows that may be invalid without widening the tail."""
CONTAMINATION_BULK_RANGE = (1.0, 3.0)
"""Minus log survival probabilities that are taken to be free of invalid rows: the quantiles from 63% to 95%."""
TAIL_FIT_RANGE = (1.5, 5.8)
"""Minus log survival probabilities to which the tail is fitted: the quantiles from 78% to 99.7%."""
TAIL_SHAPE_RANGE = (0.1, 1.2)
"""Box-Cox exponents, from a nearly Gaussian tail to one that is heavier than a power law."""
MAX_NEG_LOG_SF = 14.0
"""A probability of about 1 in a million. No sample says anything about smaller ones."""
DISTANCE_LIMIT_RATIO = 1.8
"""Least multiple of a component's 99% quantile, or of 3 standard deviations. A valid record stays below it."""
SCORE_AT_DISTANCE_LIMIT = 2.0
"""The anomaly score there: that of the default alpha."""
DISTANCE_TAIL_INDEX = 6.0
"""Exponent of the assumed tail beyond it. It is heavy, so that a contradiction outranks an extreme but valid row."""
CONTRADICTION_LEVEL = 0.95
"""Level of the interval outside which a suspect cell is contradicted by its row."""
MAX_EXTRAPOLATION_ERROR = 0.5
"""Fraction of a column's range by which a prediction at the edge of the training rows may miss a valid value."""
MAX_SPARSE_Z = 0.35
"""Standard deviations between a column's mean and its bound: those of an indicator that is set in 11% of the rows."""
MAX_SUSPECT_CELLS = 6
"""In one row. With more, the row is wrong as a whole."""
MAX_LIKELIHOOD_RATIO = 20.0
"""Below it, the evidence does not separate two suspect columns."""

# Time series

MAX_AUTOCORRELATION_P_VALUE = 0.005
"""Of all columns together. With less evidence the rows count as independent."""
SHORT_LAG_COUNT = 6
"""Steps. With these, an autoregression also approximates measurement noise on a smooth signal."""
SEASONAL_LAG_CYCLES = 3
"""Multiples of the shortest period that are lags too, so that a fill follows the last few cycles."""
MAX_BANDWIDTH = 400
"""Cells from a row to its largest lag. An outage costs their square, or if causal their cube: then a third."""
MIN_LAG_GAIN = 0.006
"""Fraction of some column's innovation variance that further lags must save, to justify their cost per row."""
MAX_PROCESS_COLUMNS = 64
"""Columns in one autoregression. A wider table gets several, so that the time grows linearly with its columns."""
MAX_SUBDIVISION = 4
"""Grid points in the median step of irregular times."""
MAX_GRID_COLUMNS = 30
"""Columns times grid points per step, and columns that are compared with two neighbours on each side."""
SERIES_EM_ITER = 12
"""Iterations of stochastic EM, times the fraction of missing cells."""
MIN_SMOOTH_RATIO = 2.6
"""Of a column's variogram at two observations to that at one, which is 2 for a random walk and 4 for a line."""
OWN_LAG_PENALTY = 10.0
"""Prior precision of a column's coefficient on its own last value. It grows with the square of a short lag."""
MIN_CROSS_LAG_STD = 0.05
"""Prior standard deviation of another column's coefficient, relative to that at lag 1. It falls as 1 / lag to this."""
INNOVATION_PRIOR_ROWS = 2.0
"""Pseudo-rows per column that shrink the innovations' correlations."""
LOCAL_ROW_COUNT = 192
"""Steps that give a local level and covariance. Fewer are too noisy, and more miss a change of regime."""
LOCAL_PRIOR_COUNT = 4.0
"""Pseudo-observations that shrink them toward the training rows', and the degrees of freedom of an innovation."""
ROOT_OFFSET = 0.05
"""Fraction of a column's mean below which its square root turns linear."""
MIN_ROOT_VARIATION = 0.2
"""Standard deviation over mean. With less in every column, a square root is nearly linear and is not tried."""
MAX_DISAGREEMENT = 1.5
"""Z-score of the difference between a cell's predictions by its row and in time, at which the former counts half."""
MAX_SERIES_OPERATIONS = 1e9
"""Multiplications in one EM iteration, which bounds the time of a fit on a wide series with many missing cells."""
MIN_EMPTY_STEPS = 5.0
"""Steps from an observed cell within which an empty row is always filled."""
MAX_NEIGHBOR_DISTANCE = 3.0
"""Squared distance per cell. A row beyond it is an outlier, and says nothing about its neighbours."""
MAX_KNOT_COUNT = 400
"""In a seasonal profile: one for each day of a year, which bounds the size of a model."""
MAX_SEASON_COUNT = 4
"""Periods that are inferred."""
MIN_CYCLE_COUNT = 3
"""Cycles that a series must span for a period to be searched."""
MIN_PEAK_RATIO = 25.0
"""Of a spectral line to the median power around it. Noise exceeds it at one frequency in 30 million."""
MIN_SEASONAL_FRACTION = 0.05
"""Of a column's remaining variance within a cycle. A weaker season is not inferred, however significant it is."""
MAX_PHASE_DRIFT = 0.25
"""Cycles over the whole series by which a period may shift, so that it becomes a round number of steps."""
CALENDAR_SEASON_P_VALUE = 0.05
"""For a day, a week or a year, which are likely beforehand."""
SEARCHED_SEASON_P_VALUE = 1e-4
"""For the period of a spectral line, which was selected among thousands."""

# Report: the gate

DEFAULT_MAX_FLAGGED = 0.05
"""Fraction of checked rows. Real tables have heavy tails: at alpha=0.01, up to 3% of valid rows are flagged."""
ALPHA_MULTIPLIER = 2.0
"""Multiple of alpha. The default gate is at least this, so that a large alpha does not fail valid batches."""
VALID_FLAG_RATIO = 0.6
"""Fraction of the gate. It is the flag rate of valid rows that the margin for a small batch assumes: 3% of 5%."""
FALSE_FAILURE_RATE = 0.005
"""Probability that a small batch of valid rows fails the default gate."""
MAX_MARGIN_FRACTION = 0.5
"""Fraction of checked rows. The margin for a small batch never lets a majority of flagged rows pass."""
MIN_CHECKED_RATIO = 0.5
"""Fraction of rows, and multiple of the history's. Below both, the flags describe only a minority of the batch."""
MIN_CHECKED_FRACTION_WITHOUT_HISTORY = 0.25
"""Fraction of rows. It is below MIN_CHECKED_RATIO because the source's usual sparsity is then unknown."""

# Report: all drift tests

DRIFT_Z = 3.0
"""Standard errors by which a statistic must exceed its threshold. Many columns are tested in every batch."""

# Report: outlier rows

MAX_FALSE_POSITIVE_RATIO = 1.5
"""Multiple of the expected number of false positives. The calibration of alpha is only approximate."""
BATCH_ALPHA = 0.01
"""Probability that a valid batch has a row whose score is significant on its own (a Bonferroni correction)."""
MAX_ISOLATED_OUTLIERS = 3
"""Rows. This many are called "a few" even in a batch so small that they exceed DEFAULT_MAX_FLAGGED."""

# Report: drift in the fraction of missing cells

MIN_MISSING_DIFFERENCE = 0.05
"""Fraction of rows. A smaller change does not matter in practice, however significant it is."""
MIN_MISSING_ODDS_RATIO = 2.0
"""Odds ratio. The same, for a column that is often missing."""
MISSING_DRIFT_Z = 4.0
"""Standard errors. It is above DRIFT_Z because a few long missing runs give a poor estimate of the design effect."""
MISSING_BLOCK_COUNT = 16
"""Consecutive blocks of rows. The variance between their missing fractions gives the design effect."""
MAX_MISSING_RUN_ROWS = 1000
"""Rows. The longest missing run that the training data is assumed to contain, which the model does not record."""

# Report: drift in the relations between columns

DRIFT_SAMPLE_CELLS = 200_000
"""Cells that are sampled from a batch. This bounds the time of the tests."""
DRIFT_SAMPLE_ROW_RANGE = (500, 4000)
"""Rows. A wide table needs the first for power. At the second, the minimum effects dominate the standard errors."""
MAX_DRIFTED_COLUMNS = 6
"""Columns that are named. Each costs a round of tests, and more point to the process and not to a sensor."""
MAX_TESTED_GROUPS = 12
"""The largest groups, which are also tested alone. This bounds the time and the number of tests."""
TAIL_FRACTIONS = (0.5, 0.25, 0.1)
"""Fractions of the last rows, which are also tested alone. A late change is diluted among all rows."""
MIN_SUBSET_ROWS = 40
"""Rows of a group or tail that is tested alone. Smaller subsets would add tests that have little power."""
TAIL_THRESHOLD_MULTIPLIER = 1.8
"""Multiple of the minimum effect, in a tail. It corrects for testing the same rows several times."""
MIN_SUBSET_EFFECT_RATIO = 1.3
"""Ratio of effect sizes. A subset is named only if its effect is this much larger than that of an earlier one."""
MAX_TESTED_COLUMNS = 25
"""Columns per subset, by mean absolute z-score. This bounds the time in a wide table."""
MAX_ABS_Z = 10.0
"""Z-score at which residuals are capped for that mean, so that a few gross errors do not select the columns."""
MAX_MEDIAN_ROW_SCALE = 1.2
"""Median factor by which poorly fitting rows may widen their own predictive standard deviations."""
MIN_OFFSET_Z = 0.6
"""Mean z-score. Real sensors drift slowly, so a smaller offset is normal however many rows show it."""
MIN_GAIN_Z = 0.7
"""Mean z-score, signed by the side of the median prediction. The same, for a gain."""
MIN_NOISE_RATIO = 1.7
"""Ratio of the residuals' standard deviation to that in the training data. The same, for noise."""
AUTOCORRELATED_STD_MULTIPLIER = 1.8
"""Standard deviations of the slow variation within a batch, which an offset or a gain must also exceed."""
DRIFT_TARGET_SAMPLE_SIZE = 450
"""Cells. A shorter batch may lie at one extreme of a slow variation, so the minimum effects rise below this."""
MAX_SMALL_SAMPLE_MULTIPLIER = 2.0
"""Multiple of the minimum effects. The limit of that rise, so that a short batch can still show a large change."""
WINSORIZE_Z = 2.5
"""Robust standard deviations at which residuals are clipped, so that a few gross errors are not taken for drift."""
BLOCK_COUNT = 12
"""Consecutive blocks of cells. The variance between their means gives a standard error under autocorrelation."""
MAX_BLOCK_AUTOCORRELATION = 0.6
"""Correlation of adjacent block means. A step change inflates it, and would otherwise mask itself."""
MIN_ALTERNATIVE_EFFECT_RATIO = 0.9
"""Ratio of effect sizes. A column that comes this close to the named one may be the actual cause."""
MAX_STUCK_GAIN = 0.1
"""Absolute gain below which a column is described as not following the others."""

# Report: the grades of fills

MAX_RELATIVE_ERRORS = (0.35, 0.7, 0.95)
"""Fractions of a mean fill's error, for the grades high, fair and low: about 90%, 50% and 10% of variance explained."""
MIN_EXTRAPOLATED_FRACTION = 0.2
"""Fraction of a column's fills outside its training range, from which the holdout error does not describe them."""
MIN_EXTRAPOLATED_COUNT = 10
"""Fills. Fewer lie outside the observed range by chance."""
MAX_UNREPORTED_EXTRAPOLATED_FRACTION = 0.05
"""Fraction of a column's fills. By chance, 2 in n + 1 values lie outside the range of n others."""
MIN_SHIFTED_CELL_FRACTION = 0.5
"""Fraction of a row's cells outside the range where a column was observed. One such cell may be a trend or an error."""
MAX_COMPARED_COLUMNS = 50
"""Columns whose ranges are compared for that. This bounds the time in a wide table."""
TRUST_INTERVAL_LEVEL = 0.9
"""Level of the interval whose width gives a fill's standard deviation. A narrower one would ignore heavy tails."""
TRUST_SAMPLE_ROWS = 2000
"""Incomplete rows per window whose intervals are computed. This bounds the time."""
MIN_TRUST_SAMPLE_CELLS = 20
"""Fills per column in that sample, if it has so many. The grades are about a factor of 2 apart, so few suffice."""
MAX_UNRELIABLE_FILL_FRACTION = 0.1
"""Fraction of all fills. Above this and the next, fills that are graded below fair change the headline."""
MAX_UNRELIABLE_CELL_FRACTION = 0.01
"""Fraction of all cells. A nearly complete table is usable however poor its few fills are."""
MAX_UNCHECKED_FRACTION = 0.25
"""Fraction of rows that cannot be checked, above which the report warns that the gate covers only the rest."""
