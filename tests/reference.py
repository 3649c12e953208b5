"""Textbook formulas on dense matrices, one row at a time. They share no code with the kernels."""

import math

import numpy as np


def condition_gaussian(mean, covariance, row, column):
    """Return a cell's Gaussian mean and variance given the row's other cells, their squared distance and indices."""
    given = [j for j in range(len(row)) if j != column and not math.isnan(row[j])]
    precision = np.linalg.inv(covariance[np.ix_(given, given)])
    centered = row[given] - mean[given]
    slopes = covariance[column, given] @ precision
    variance = covariance[column, column] - slopes @ covariance[given, column]
    return mean[column] + slopes @ centered, variance, centered @ precision @ centered, given


def compute_distance(mean, covariance, row):
    is_observed = ~np.isnan(row)
    centered = (row - mean)[is_observed]
    return centered @ np.linalg.solve(covariance[np.ix_(is_observed, is_observed)], centered)


def condition_mixture(weights, means, scale_matrices, degrees, row, column):
    """Return a cell's mean and variance under a mixture of Student-t distributions, given the row's other cells."""
    densities = []
    cell_means = []
    cell_variances = []
    for weight, mean, matrix in zip(weights, means, scale_matrices, strict=True):
        cell_mean, variance, distance, given = condition_gaussian(mean, matrix, row, column)
        determinant = np.linalg.det(matrix[np.ix_(given, given)])
        densities.append(weight * (1 + distance / degrees) ** (-(degrees + len(given)) / 2) / math.sqrt(determinant))
        cell_means.append(cell_mean)
        cell_variances.append(variance * (degrees + distance) / (degrees + len(given) - 2))
    overall_mean = np.average(cell_means, weights=densities)
    second_moments = np.array(cell_variances) + (np.array(cell_means) - overall_mean) ** 2
    return overall_mean, np.average(second_moments, weights=densities)


def compute_statistics(mean, matrix, degrees, rows):
    """Return the weighted sums of one E step for a single Student-t distribution."""
    weight_sum = 0.0
    sums = np.zeros(len(mean))
    scatter = np.zeros(matrix.shape)
    for row in rows:
        is_observed = ~np.isnan(row)
        slopes = matrix[:, is_observed] @ np.linalg.inv(matrix[np.ix_(is_observed, is_observed)])
        completed = slopes @ (row - mean)[is_observed]
        weight = (degrees + is_observed.sum()) / (degrees + compute_distance(mean, matrix, row))
        weight_sum += weight
        sums += weight * completed
        scatter += weight * np.outer(completed, completed) + matrix - slopes @ matrix[is_observed]
    return weight_sum, sums, scatter
