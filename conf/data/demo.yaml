# A photo with measured depth from the Middlebury 2014 stereo data sets, as scikit-image ships it.
example: stereo_motorcycle
